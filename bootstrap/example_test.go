package bootstrap_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/bootstrap"
)

// With its paths moved into a folder, the recipe needs no root.
func Example() {
	dir, err := os.MkdirTemp("", "node")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	options := bootstrap.Options{
		ConfigFile: filepath.Join(dir, "config.yaml"),
		Helpers:    "native",
		Binary:     "/bin/true", // stands in for /usr/bin/hpc-agent
	}
	paths := "paths: {etc: etc, scripts: scripts, pyenv: pyenv, chef: chef, cfn: cfn, state: lib, systemd: systemd}"
	if err := os.WriteFile(options.ConfigFile, []byte(paths), 0o644); err != nil {
		panic(err)
	}

	for range 2 {
		result, err := bootstrap.Install(context.Background(), options)
		fmt.Println(filepath.Base(result.Virtualenv), result.Changed, err)
	}
	result, err := bootstrap.Uninstall(context.Background(), options)
	fmt.Println(result.Changed, err)
	// Output:
	// cfn_bootstrap_virtualenv true <nil>
	// cfn_bootstrap_virtualenv false <nil>
	// true <nil>
}
