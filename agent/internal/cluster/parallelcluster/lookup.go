package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// ParallelCluster's tags on the stacks that it makes.
const (
	versionTag        = "parallelcluster:version"
	imageTag          = "parallelcluster:image_id"
	customResourceTag = "parallelcluster:custom_resource"
)

// A wrapper is a deployed stack, with its template and parameter values.
type wrapper struct {
	*cloudformation.Stack
	template *template.Template
}

func (w *wrapper) name() string { return w.StackName }

// handle is the shortest NAME that commands know the wrapper by.
func (w *wrapper) handle() string { return handle(w.name(), clusterNames(w.template)) }

func handle(stack string, clusters []string) string {
	if name := strings.TrimSuffix(stack, wrapperSuffix); slices.Contains(clusters, name) {
		return name
	}
	return stack
}

func isCluster(stack *cloudformation.Stack) bool {
	return stack.ParentID == "" && stack.Tag(versionTag) != "" && stack.Tag(imageTag) == ""
}

// open reads a stack's template.
func (p *Provider) open(ctx context.Context, stack *cloudformation.Stack) (*wrapper, error) {
	text, err := p.stacks.Template(ctx, stack.StackID)
	if err != nil {
		return nil, err
	}
	w := &wrapper{Stack: stack}
	root, err := jsondoc.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("the template of stack %s: %w", w.name(), err)
	}
	w.template = newTemplate("", root, w.name(), p.config.Region)
	w.template.Bind(nil, w.Values(), new(fault.Report))
	p.env.Masker.Add(w.template.Secrets()...)
	return w, nil
}

// reopen reads a stack and its template anew.
func (p *Provider) reopen(ctx context.Context, id string) (*wrapper, error) {
	stack, err := p.stacks.Stack(ctx, id)
	if err != nil || stack == nil {
		return nil, cmp.Or(err, fmt.Errorf("stack %s is gone", id))
	}
	return p.open(ctx, stack)
}

// namesake opens the stack NAME-hpc-agent, if there is one that is not itself a cluster.
func (p *Provider) namesake(ctx context.Context, name string) (*wrapper, error) {
	if len(name+wrapperSuffix) > longestStackName {
		return nil, nil
	}
	stack, err := p.stacks.Stack(ctx, name+wrapperSuffix)
	if err != nil || stack == nil || isCluster(stack) {
		return nil, err
	}
	return p.open(ctx, stack)
}

func (p *Provider) connectFor(ctx context.Context, name string) error {
	if !cluster.IsName(name, "-", longestStackName) {
		return fault.Inputf("%q is not the name of a cluster or a stack: those have a letter, then letters, digits and hyphens", name)
	}
	return p.connect(ctx, "")
}

func (p *Provider) noSuchCluster(name string) error {
	return fmt.Errorf("there is no cluster or stack %s in %s", name, p.config.Region)
}

// locate returns the name of the cluster that NAME stands for, even with an error, and its own stack if it has one.
// Unlike find it starts from that stack, which is the only one that a head node's default role may read.
func (p *Provider) locate(ctx context.Context, name string) (string, *cloudformation.Stack, error) {
	if err := p.connectFor(ctx, name); err != nil {
		return name, nil, err
	}
	stack, err := p.stacks.Stack(ctx, name)
	if err != nil || stack == nil || isCluster(stack) {
		return name, stack, err
	}
	w, err := p.open(ctx, stack)
	if err != nil {
		return name, nil, err
	}
	names := clusterNames(w.template)
	if len(names) != 1 {
		return name, nil, fault.Inputf("stack %s holds %d ParallelCluster clusters; name a cluster", name, len(names))
	}
	stack, err = p.stacks.Stack(ctx, names[0])
	return names[0], stack, err
}

// find looks NAME up as a cluster or as a stack. It returns the wrapper, or else a cluster that has none.
func (p *Provider) find(ctx context.Context, name string) (*wrapper, *cloudformation.Stack, error) {
	if err := p.connectFor(ctx, name); err != nil {
		return nil, nil, err
	}
	w, err := p.namesake(ctx, name)
	if err != nil || w != nil && slices.Contains(clusterNames(w.template), name) {
		return w, nil, err
	}
	stack, err := p.stacks.Stack(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if stack == nil {
		return nil, nil, p.noSuchCluster(name)
	}
	if isCluster(stack) {
		return p.wrapperOf(ctx, stack)
	}
	w, err = p.open(ctx, stack)
	if err == nil && len(w.template.Resources(clusterType)) == 0 {
		return nil, nil, fmt.Errorf("stack %s holds no ParallelCluster cluster", w.name())
	}
	return w, nil, err
}

// wrapperOf follows a cluster's tag. A retained cluster outlives the stack that it names.
func (p *Provider) wrapperOf(ctx context.Context, inner *cloudformation.Stack) (*wrapper, *cloudformation.Stack, error) {
	owner := inner.Tag(cluster.StackTag)
	if owner == "" {
		return nil, inner, nil
	}
	stack, err := p.stacks.Stack(ctx, owner)
	if err != nil || stack == nil {
		return nil, inner, err
	}
	w, err := p.open(ctx, stack)
	if err != nil || !slices.Contains(clusterNames(w.template), inner.StackName) {
		return nil, inner, err
	}
	return w, nil, nil
}

// findOurs is find for the commands that change something.
func (p *Provider) findOurs(ctx context.Context, name string) (*wrapper, error) {
	w, alone, err := p.find(ctx, name)
	if err == nil && w == nil {
		err = readOnly(alone)
	}
	return w, err
}

func readOnly(stack *cloudformation.Stack) error {
	how := "change it with pcluster"
	if stack.Tag(customResourceTag) != "" && stack.Tag(cluster.StackTag) == "" {
		how = "name the stack that holds it, or " + how
	}
	return fmt.Errorf("cluster %s is not managed by hpc-agent, so it is read-only here; %s", stack.StackName, how)
}

func clusterNames(t *template.Template) []string {
	var names []string
	for _, m := range members(t) {
		if m.name != "" {
			names = append(names, m.name)
		}
	}
	return names
}

// Describe implements cluster.Provider.
func (p *Provider) Describe(ctx context.Context, name string) (cluster.Cluster, error) {
	w, alone, err := p.find(ctx, name)
	if err != nil {
		return cluster.Cluster{}, err
	}
	if w == nil {
		described := p.summary(nil, alone)
		described.Outputs = outputs(alone)
		p.addLiveState(ctx, &described)
		return described, nil
	}
	shown := focus(members(w.template), name)
	var inner *cloudformation.Stack
	if len(shown) == 1 && shown[0].name != "" {
		if inner, err = p.stacks.Stack(ctx, shown[0].name); err != nil {
			return cluster.Cluster{}, err
		}
	}
	described := p.summary(w.Stack, inner)
	if described.Outputs = outputs(inner, w.Stack); inner != nil {
		p.addLiveState(ctx, &described)
	}
	for _, m := range shown {
		described.Queues = append(described.Queues, sizes(m)...)
		described.Version = cmp.Or(described.Version, providerVersion(w.template, m.id))
	}
	return described, nil
}

// focus narrows a template's clusters to the one called name, if there is one.
func focus(all []member, name string) []member {
	if i := slices.IndexFunc(all, func(m member) bool { return m.name == name }); i >= 0 {
		return all[i : i+1]
	}
	return all
}

// summary describes a wrapper, a cluster, or the two together.
func (p *Provider) summary(outer, inner *cloudformation.Stack) cluster.Cluster {
	stack := cmp.Or(outer, inner)
	described := cluster.Cluster{
		Name: strings.TrimSuffix(stack.StackName, wrapperSuffix), Provider: cluster.AWS, Region: p.config.Region,
		Status: string(stack.StackStatus), Reason: p.env.Masker.Mask(stack.StackStatusReason), ManagedBy: "hpc-agent",
		Stack: stack.StackName, StackID: stack.StackID, Created: stack.CreationTime,
	}
	if inner != nil {
		described.Name, described.ClusterStatus, described.Version = inner.StackName, string(inner.StackStatus), inner.Tag(versionTag)
	}
	if outer == nil {
		described.ManagedBy = "pcluster"
		if inner.Tag(customResourceTag) != "" && inner.Tag(cluster.StackTag) == "" {
			described.ManagedBy = "cloudformation"
		}
	}
	return described
}

// outputs merges those of stacks, of which any may be nil. Later ones win.
func outputs(stacks ...*cloudformation.Stack) map[string]*jsondoc.Value {
	merged := map[string]*jsondoc.Value{}
	for _, stack := range stacks {
		if stack == nil {
			continue
		}
		for _, output := range stack.Outputs {
			key := output.OutputKey
			// The cluster says HeadNodePrivateIP where the wrapper says HeadNodePrivateIp.
			maps.DeleteFunc(merged, func(other string, _ *jsondoc.Value) bool { return strings.EqualFold(key, other) })
			merged[key] = jsondoc.NewString(output.OutputValue)
		}
	}
	return merged
}

// List implements cluster.Provider.
func (p *Provider) List(ctx context.Context) ([]cluster.Cluster, error) {
	if err := p.connect(ctx, ""); err != nil {
		return nil, err
	}
	stacks, err := p.stacks.Stacks(ctx)
	if err != nil {
		return nil, err
	}
	wrappers := map[string]*cloudformation.Stack{}
	for _, stack := range stacks {
		name := stack.StackName
		if !isCluster(&stack) && (stack.Tag(cluster.StackTag) == name || strings.HasSuffix(name, wrapperSuffix)) {
			wrappers[name] = &stack
		}
	}
	var found []cluster.Cluster
	empty := maps.Clone(wrappers)
	for _, stack := range stacks {
		if isCluster(&stack) {
			owner := cmp.Or(stack.Tag(cluster.StackTag), stack.StackName+wrapperSuffix)
			found = append(found, p.summary(wrappers[owner], &stack))
			delete(empty, owner)
		}
	}
	for _, stack := range empty {
		found = append(found, p.summary(stack, nil))
	}
	return found, nil
}
