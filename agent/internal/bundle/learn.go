package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// knowledge is what a bundle must not hold.
type knowledge struct {
	secrets []string
	// values are the texts in the Metadata. Those that are spared are names too, without which a log says nothing.
	values []string
	spared map[string]bool
}

// learn fails if the node's own copies of the Metadata cannot be read. It returns what it knows even so.
func learn(ctx context.Context, n *node.Node, patience time.Duration) (knowledge, error) {
	k, blind := within(ctx, patience, func(context.Context) (k knowledge, err error) {
		err = k.readRecords(n)
		k.readCredentials(ctx, n)
		return k, err
	})
	if errors.Is(blind, fs.ErrPermission) {
		blind = fmt.Errorf("%w; run as root", blind)
	}
	k.readEnvironment()
	if location := n.Settings.Metadata; location != "" {
		// It matters only if it was never applied, so a share that is gone is not worth a long wait.
		access := n.Access()
		access.Named = location // trusted or not, its values are to be hidden
		if document, err := within(ctx, min(patience, 3*time.Second), metadata.Open(location, access).Document); err == nil {
			k.take(document.Root)
		}
	}
	s := n.Settings
	k.spare(append(s.Init.ConfigSets, s.Region, s.Metadata, s.Init.Stack, s.Init.Resource)...)
	return k, blind
}

func (k *knowledge) spare(names ...string) {
	if k.spared == nil {
		k.spared = map[string]bool{}
	}
	for _, name := range names {
		k.spared[strings.TrimSpace(name)] = true
	}
}

// take learns some Metadata, or a part of it, or anything that holds some.
func (k *knowledge) take(value *jsondoc.Value) {
	template.Walk(value, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
		if text, ok := v.Scalar(); ok {
			k.values = append(k.values, text)
			k.addURL(text)
		}
		k.secrets = append(k.secrets, metadata.Secrets(v)...)
		for _, field := range v.Fields {
			k.spare(field.Key)
			if text, ok := field.Value.Scalar(); ok && !field.Value.Is(jsondoc.Bool) {
				k.addNamed(field.Key, text)
			}
		}
	})
}

// addNamed takes a value for a secret if its name says so, as "password" and AWS_SESSION_TOKEN do.
func (k *knowledge) addNamed(name, value string) {
	name = strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(strings.TrimSpace(name)))
	if slices.ContainsFunc([]string{"password", "passwd", "secret", "token", "secretkey", "secretaccesskey", "apikey"},
		func(end string) bool { return strings.HasSuffix(name, end) }) {
		k.secrets = append(k.secrets, strings.TrimSpace(value))
	}
}

// addURL learns a URL's password, which a program may print by itself.
func (k *knowledge) addURL(address string) {
	if _, password, found := strings.Cut(secret.UserInfo(address), ":"); found && !strings.ContainsAny(address, " \n") {
		plain, _ := url.PathUnescape(password)
		k.secrets = append(k.secrets, password, plain)
	}
}

// readRecords goes through every file in which this node, or the Python tools, keep Metadata.
func (k *knowledge) readRecords(n *node.Node) (unreadable error) {
	f := n.Files
	blobs, unreadable := n.Store.Blobs.Paths()
	paths := append([]string{f.InitMetadata, f.HookValues}, blobs...)
	for _, path := range paths {
		text, err := statefile.ReadFile(path)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.EISDIR) {
				unreadable = cmp.Or(unreadable, err)
			}
			continue
		}
		value, err := jsondoc.ParseJSON(text)
		switch {
		case err != nil:
			k.salvage(string(text))
		case path == f.InitMetadata || path == f.HookValues:
			k.take(value)
		default:
			k.take(value.Get("data"))
		}
	}
	return unreadable
}

// salvage learns JSON text, even if that is damaged: then string by string.
func (k *knowledge) salvage(text string) {
	if value, err := jsondoc.ParseJSON([]byte(text)); err == nil {
		k.take(value)
		return
	}
	const quoted = `"(?:[^"\\]|\\.)*"`
	for _, found := range regexp.MustCompile(`(?:(`+quoted+`)\s*:\s*)?(`+quoted+`)(\s*:)?`).FindAllStringSubmatch(text, -1) {
		name, value := cmp.Or(found[1], `""`), found[2]
		if found[3] != "" {
			name, value = value, "null"
		}
		if member, err := jsondoc.ParseJSON([]byte("{" + name + ":" + value + "}")); err == nil {
			k.take(member)
		}
	}
}

// readCredentials takes the keys from the files that the node's commands are known to sign with.
func (k *knowledge) readCredentials(ctx context.Context, n *node.Node) {
	hooks, _ := hup.ForNode(n).Load(n.Settings.Paths.Cfn, hup.Needs{})
	main := hooks.Main
	k.spare(append(hooks.Resources(), main.Stack, metadata.StackName(main.Stack), main.Region, main.Role)...)
	paths := []string{main.CredentialFile, cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), os.Getenv("HOME")+"/.aws/credentials")}
	flag := regexp.MustCompile(`cfn-.*?(?:--credential-file[= ]| -f )\s*['"]?([^\s'";]+)`)
	for _, h := range hooks.Hooks {
		for _, found := range flag.FindAllStringSubmatch(h.Action, -1) {
			paths = append(paths, found[1])
		}
	}
	s, _ := n.Store.Load(ctx)
	for _, a := range s.Attempts {
		if a.Redo != nil {
			paths = append(paths, a.Redo.CredentialFile)
		}
	}
	for _, path := range paths {
		text, _ := textfile.Read(path)
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(line, "=")
			k.addNamed(name, value)
		}
	}
}

// readEnvironment comes after doctor has loaded ParallelCluster's proxy profile.
func (k *knowledge) readEnvironment() {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		k.addNamed(name, value)
		if strings.HasSuffix(strings.ToLower(name), "_proxy") && !strings.Contains(value, "://") {
			value = "http://" + value
		}
		k.addURL(value)
	}
}
