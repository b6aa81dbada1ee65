package hup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/hup"
)

// This follows a local file that stands in for CloudFormation.
func ExamplePass() {
	dir, _ := os.MkdirTemp("", "node")
	defer os.RemoveAll(dir)
	write := func(name, text string) { _ = os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	write("config.yaml", "metadata: metadata.json\npaths: {state: lib, log: log, cfn: .}")
	write("hooks.conf", "[reload]\ntriggers=post.update\npath=Resources.Node.Metadata.slots\naction=test $CFN_NEW_METADATA -le 64")
	options := hup.Options{ConfigFile: filepath.Join(dir, "config.yaml")}

	hooks, _, _ := hup.Load(options)
	fmt.Println(hooks[0].Name, "watches", hooks[0].Path)
	for _, slots := range []string{"32", "128", "64"} {
		write("metadata.json", `{"slots": "`+slots+`"}`)
		results, err := hup.Pass(context.Background(), options)
		fmt.Printf("%s: %+v %v\n", slots, results[0], err)
	}
	// Output:
	// reload watches Resources.Node.Metadata.slots
	// 32: {Name:reload Current:true Failures:0 Error:} <nil>
	// 128: {Name:reload Current:false Failures:1 Error:exit status 1} <nil>
	// 64: {Name:reload Current:true Failures:0 Error:} <nil>
}
