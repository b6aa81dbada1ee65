package stacks

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

const inlineLimit = 51_200

// read takes a request's template and parameters. For a create, old is empty.
func (s *Server) read(form url.Values, old *Stack) (next *Stack, refused any) {
	next = &Stack{Template: form.Get("TemplateBody"), Parameters: map[string]string{}}
	if len(next.Template) > inlineLimit {
		return nil, invalid("templateBody must have length less than or equal to %d", inlineLimit)
	}
	if address, err := url.Parse(form.Get("TemplateURL")); err == nil && address.Host != "" {
		bucket, _, _ := strings.Cut(address.Host, ".")
		next.Template = s.objects["/"+bucket+address.Path]
	} else if form.Get("UsePreviousTemplate") == "true" {
		next.Template = old.Template
	}
	if next.root().Get("Resources") == nil {
		return nil, invalid("Template format error")
	}
	if given := members(form, "Capabilities", ""); !slices.Contains(given, "CAPABILITY_NAMED_IAM") || !slices.Contains(given, "CAPABILITY_AUTO_EXPAND") {
		return nil, refusal{Code: "InsufficientCapabilitiesException", Message: "Requires capabilities"}
	}
	for i, key := range members(form, "Parameters", "ParameterKey") {
		prefix := fmt.Sprintf("Parameters.member.%d.", i+1)
		if next.Parameters[key] = form.Get(prefix + "ParameterValue"); form.Get(prefix+"UsePreviousValue") == "true" {
			next.Parameters[key] = old.Parameters[key]
		}
	}
	for _, declared := range next.root().Get("Parameters").Members() {
		if _, given := next.Parameters[declared.Key]; given {
			continue
		}
		fallback, ok := declared.Value.Get("Default").Scalar()
		if !ok {
			return nil, invalid("Parameters: [%s] must have values", declared.Key)
		}
		next.Parameters[declared.Key] = fallback
	}
	return next, nil
}

func (s *Server) begin(stack *Stack, form url.Values, status string, steps ...func()) result {
	if stack.token = form.Get("ClientRequestToken"); stack.token != "" {
		s.tokens[stack.token] = true
	}
	stack.steps = steps
	s.set(stack, status)
	return result{StackID: stack.ID}
}

func (s *Server) report(stack *Stack, m member, status, reason string) {
	s.record(stack, event{Logical: m.id, Physical: m.name, Type: "Custom::PclusterCluster", Status: status, Reason: reason})
}

// failCluster plays Faults.Cluster out, and reports whether there was one.
func (s *Server) failCluster(stack *Stack, m member, verb string) bool {
	inner, reason := s.find(m.name), s.faults.Cluster
	if reason == "" || inner == nil {
		return false
	}
	s.faults.Cluster = ""
	if s.faults.Nested {
		nested := s.add(m.name+"-Queues", "", nil)
		s.record(nested, event{Logical: "LaunchTemplate", Type: "AWS::EC2::LaunchTemplate", Status: verb + "_FAILED", Reason: reason})
		s.record(inner, event{Logical: "Queues", Physical: nested.ID, Type: "AWS::CloudFormation::Stack", Status: verb + "_FAILED", Reason: "Embedded stack failed"})
	}
	s.record(inner, event{Logical: "HeadNodeWaitCondition", Type: "AWS::CloudFormation::WaitCondition", Status: verb + "_FAILED", Reason: reason})
	s.record(inner, event{Logical: "Dashboard", Type: "AWS::CloudWatch::Dashboard", Status: verb + "_FAILED", Reason: "Resource creation cancelled"})
	s.report(stack, m, verb+"_FAILED", m.name+": HeadNodeBootstrapFailure (LogGroup: /aws/lambda/pcluster-cfn-1)")
	return true
}

// removeCluster goes by name alone, as the real provider does.
func (s *Server) removeCluster(stack *Stack, m member) {
	if inner := s.find(m.name); inner != nil && !m.retained {
		s.set(inner, "DELETE_COMPLETE")
	}
	s.report(stack, m, "DELETE_COMPLETE", "")
}

// makeCluster reports whether the cluster came up.
func (s *Server) makeCluster(stack *Stack, m member) bool {
	s.report(stack, m, "CREATE_IN_PROGRESS", "")
	if s.find(m.name) != nil {
		s.report(stack, m, "CREATE_FAILED", "Cluster '"+m.name+"' already exists.")
	} else {
		inner := s.add(m.name, "", append([]Tag{{"parallelcluster:version", "3.16.2"}, {"parallelcluster:custom_resource", "cluster"}}, stack.Tags...))
		inner.Outputs = []output{{"HeadNodePrivateIP", "10.0.0.4"}}
		inner.Shown = []parameter{{"ClusterCWLogGroup", LogGroup(m.name)}}
		s.set(inner, "CREATE_IN_PROGRESS")
		s.record(inner, event{Logical: "HeadNode", Physical: HeadNode, Type: "AWS::EC2::Instance", Status: "CREATE_COMPLETE"})
		if !s.failCluster(stack, m, "CREATE") {
			s.set(inner, "CREATE_COMPLETE")
			s.report(stack, m, "CREATE_COMPLETE", "")
			return true
		}
	}
	s.removeCluster(stack, m)
	return false
}

func (s *Server) complete(stack *Stack, status string) {
	stack.Outputs = nil
	for _, declared := range stack.root().Get("Outputs").Members() {
		stack.Outputs = append(stack.Outputs, output{declared.Key, stack.text(declared.Value.Get("Value"))})
	}
	s.set(stack, status)
}

func (s *Server) create(form url.Values) any {
	name := form.Get("StackName")
	if s.find(name) != nil {
		return refusal{Code: "AlreadyExistsException", Message: "Stack [" + name + "] already exists"}
	}
	next, refused := s.read(form, new(Stack))
	if refused != nil {
		return refused
	}
	stack := s.add(name, next.Template, nil)
	stack.Parameters = next.Parameters
	for i, key := range members(form, "Tags", "Key") {
		stack.Tags = append(stack.Tags, Tag{key, members(form, "Tags", "Value")[i]})
	}
	provider := func() {
		if stack.root().Get("Resources", "PclusterClusterProvider") != nil {
			s.record(stack, event{Logical: "PclusterClusterProvider", Physical: stack.Name + "-Provider/1", Type: "AWS::CloudFormation::Stack", Status: "CREATE_COMPLETE"})
		}
	}
	return s.begin(stack, form, "CREATE_IN_PROGRESS", provider, func() {
		if !slices.ContainsFunc(stack.members(), func(m member) bool { return !s.makeCluster(stack, m) }) {
			s.complete(stack, "CREATE_COMPLETE")
			return
		}
		s.set(stack, "ROLLBACK_IN_PROGRESS")
		stack.steps = []func(){func() { s.set(stack, "ROLLBACK_COMPLETE") }}
	})
}

func (s *Server) update(stack *Stack, form url.Values) any {
	if !slices.Contains([]string{"CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE"}, stack.Status) {
		return invalid("Stack:%s is in %s state and can not be updated.", stack.ID, stack.Status)
	}
	next, refused := s.read(form, stack)
	if refused != nil {
		return refused
	}
	if next.Template == stack.Template && maps.Equal(next.Parameters, stack.Parameters) {
		return invalid("No updates are to be performed.")
	}
	old := *stack
	stack.Template, stack.Parameters, stack.LastUpdatedTime = next.Template, next.Parameters, new(s.tick())
	return s.begin(stack, form, "UPDATE_IN_PROGRESS", func() {}, func() {
		for _, m := range stack.members() {
			if reason := s.faults.Refusal; reason != "" {
				s.faults.Refusal, stack.Template, stack.Parameters = "", old.Template, old.Parameters
				s.report(stack, m, "UPDATE_FAILED", reason)
				s.set(stack, "UPDATE_ROLLBACK_COMPLETE")
				return
			}
			existed := slices.ContainsFunc(old.members(), func(o member) bool { return o.id == m.id })
			if existed && s.failCluster(stack, m, "UPDATE") || !existed && !s.makeCluster(stack, m) {
				// The cluster stays failed, so the rollback fails too.
				stack.Template, stack.Parameters = old.Template, old.Parameters
				s.set(stack, "UPDATE_ROLLBACK_IN_PROGRESS")
				s.report(stack, m, "UPDATE_FAILED", m.name+": (LogGroup: /aws/lambda/pcluster-cfn-1)")
				s.set(stack, "UPDATE_ROLLBACK_FAILED")
				return
			}
		}
		s.set(stack, "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS")
		stack.steps = []func(){func() { s.complete(stack, "UPDATE_COMPLETE") }}
	})
}

func (s *Server) continueRollback(stack *Stack, form url.Values) any {
	if stack.Status != "UPDATE_ROLLBACK_FAILED" {
		return invalid("RollbackUpdatedStack cannot be called from current stack status")
	}
	end := "UPDATE_ROLLBACK_FAILED"
	if slices.Contains(members(form, "ResourcesToSkip", ""), stack.events[1].Logical) {
		end = "UPDATE_ROLLBACK_COMPLETE"
	}
	return s.begin(stack, form, "UPDATE_ROLLBACK_IN_PROGRESS", func() { s.set(stack, end) })
}

func (s *Server) delete(stack *Stack, form url.Values) any {
	retained := members(form, "RetainResources", "")
	if retained != nil && stack.Status != "DELETE_FAILED" {
		return invalid("When you delete a stack, specify which resources to retain only when the stack is in the DELETE_FAILED state.")
	}
	empty := stack.Status == "ROLLBACK_COMPLETE"
	return s.begin(stack, form, "DELETE_IN_PROGRESS", func() {}, func() {
		for _, m := range stack.members() {
			if empty || slices.Contains(retained, m.id) {
				continue
			}
			if s.failCluster(stack, m, "DELETE") {
				s.set(stack, "DELETE_FAILED")
				return
			}
			s.removeCluster(stack, m)
		}
		s.set(stack, "DELETE_COMPLETE")
	})
}
