package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/agent"
)

// This bootstraps a node that lives in a temporary folder, from a local file.
func ExampleOnce() {
	dir, _ := os.MkdirTemp("", "node")
	defer os.RemoveAll(dir)
	configFile, metadata := filepath.Join(dir, "config.yaml"), filepath.Join(dir, "metadata.yaml")
	_ = os.WriteFile(configFile, []byte("paths: {state: lib, log: log, cfn: cfn, run: run}"), 0o600)
	_ = os.WriteFile(metadata, []byte("AWS::CloudFormation::Init: {config: {commands: {greet: {command: echo hello}}}}"), 0o600)

	ctx := context.Background()
	steps, err := agent.Once(ctx, agent.Options{ConfigFile: configFile, Metadata: metadata, Skip: []string{"install"}})
	for _, step := range steps {
		fmt.Println(step.Name)
	}
	status, _ := agent.ReadStatus(ctx, configFile)
	fmt.Println(status.State, err)
	// Output:
	// metadata
	// config/commands/greet
	// ok <nil>
}
