package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// HookFiles are those of a folder such as /etc/cfn, in the order in which they are merged.
func HookFiles(dir string) ([]string, error) {
	candidates := []string{filepath.Join(dir, "hooks.conf")}
	entries, err := os.ReadDir(filepath.Join(dir, "hooks.d"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		// cfn-init's own backups would bring removed hooks back.
		if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, ".bak") && !strings.HasSuffix(name, "~") {
			candidates = append(candidates, filepath.Join(dir, "hooks.d", name))
		}
	}
	return slices.DeleteFunc(candidates, func(path string) bool {
		info, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular()
	}), nil
}
