package cfntools

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

type initFlags struct {
	*resourceFlags
	configSets string
}

func defineInit(o *options) command {
	f := &initFlags{resourceFlags: defineResource(o)}
	o.StringVarP(&f.configSets, "configsets", "c", "default", "the config sets to apply, as `A,B`")
	o.BoolP("strict", "t", false, "accepted, and has no effect")
	o.BoolVar(&f.Credentials.Discover, "discover", false, "") // an earlier release's loop passes it until that is restarted
	o.Lookup("discover").Hidden = true
	o.added = append(o.added, "discover")
	return f.run
}

func (f *initFlags) run(ctx context.Context, c *call) error {
	n, err := f.open(c)
	if err != nil {
		return err
	}
	if err := f.checkInput(n, c.operands); err != nil {
		return err
	}
	call := cfninit.Call{Target: *f.Target, Resource: f.resource, ConfigSets: strings.Split(cmp.Or(f.configSets, "default"), ",")}
	if len(c.operands) == 1 {
		call.File = c.operands[0]
	}
	n.KnownAs(n.ID(ctx, n.OnEC2(call.Target)))
	attempt := call.Attempt(n)
	switch err := call.Run(ctx, change.NewEngine(n), &attempt, gate.Asked).Failure; {
	case attempt.Skipped:
		fmt.Fprintln(c.stderr, "Could not find 'AWS::CloudFormation::Init' key in template")
		return nil
	case err != nil && attempt.Version != "":
		return prefixed{"Error occurred during build", err}
	default:
		return err
	}
}

func (f *initFlags) checkInput(n *node.Node, operands []string) error {
	named := f.Stack != "" || f.resource != ""
	switch {
	case len(operands) > 1 || len(operands) == 1 && (named || f.metadata != ""):
		return usage("You cannot specify more than one input source for metadata")
	case len(operands) == 1:
		return nil
	case !named && n.Settings.Metadata == "":
		return usage("You must specify an input source for metadata: a stack name and logical resource id, or a file")
	}
	return f.check(n)
}
