// Package bundle gathers what someone else needs to tell why a node misbehaves, without its Metadata,
// any known secret or, unless asked, commands' text and output.
// It works on a broken node: a part that fails or hangs is named in the manifest.
package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/version"
)

// Options say what a bundle holds.
type Options struct {
	ConfigFile string
	// Timeout bounds the wait for each part.
	Timeout time.Duration
	// WithOutput adds commands' text and output.
	WithOutput bool
}

// notice is for whoever is about to pass a bundle on.
func (o Options) notice() string {
	if o.WithOutput {
		return "Metadata and known secrets are masked. A command's own output may still hold\n" +
			"either, so read the archive before you share it."
	}
	return "Metadata and known secrets are masked. Commands' text and output are left out;\n--with-output adds them."
}

// Manifest is the first file of a bundle, and lists the others.
type Manifest struct {
	Created time.Time `json:"created"`
	Host    string    `json:"host"`
	Agent   string    `json:"agent"`
	Notice  string    `json:"notice"`
	Files   []File    `json:"files"`
}

// File is one part of a bundle. With a Problem, the archive lacks it.
type File struct {
	Name string `json:"name"`
	// Source is the file or command that it comes from.
	Source string `json:"source,omitempty"`
	Bytes  int    `json:"bytes"`
	// Cut means that the source was too long.
	Cut     bool   `json:"cut,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// ManifestRecord is the format of manifest.json.
func ManifestRecord() statefile.Record[Manifest] {
	return statefile.Record[Manifest]{Path: "manifest.json", Version: 1}
}

// Bundle is ready to be passed on.
type Bundle struct {
	Manifest
	texts map[string]string
}

// Gather reads the parts and masks them. The error is only ever the context's.
func Gather(ctx context.Context, options Options) (Bundle, error) {
	parts, hide := gather(ctx, options)
	b := Bundle{Manifest{Created: time.Now().Truncate(time.Second), Agent: version.String(), Notice: options.notice()}, map[string]string{}}
	b.Host, _ = os.Hostname()
	for _, p := range parts {
		file := File{Name: p.name, Source: hide.secrets(p.source)}
		if p.err != nil {
			file.Problem = hide.text(p.err.Error())
		} else {
			b.texts[p.name], file.Cut = p.finish(hide, options.WithOutput)
			file.Bytes = len(b.texts[p.name])
		}
		b.Files = append(b.Files, file)
	}
	return b, context.Cause(ctx)
}

// Archive is a .tar.gz that unpacks into one private folder.
func (b Bundle) Archive(folder string) ([]byte, error) {
	encoded, err := ManifestRecord().Encode(b.Manifest)
	if err != nil {
		return nil, err
	}
	manifest, err := jsondoc.ParseJSON(encoded)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	err = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder + "/", Mode: 0o700, ModTime: b.Created})
	add := func(name, text string) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: b.Created})
		}
		if err == nil {
			_, err = fmt.Fprint(archive, text)
		}
	}
	add(ManifestRecord().Path, manifest.Indented(2)+"\n")
	for _, file := range b.Files {
		if file.Problem == "" {
			add(file.Name, b.texts[file.Name])
		}
	}
	err = errors.Join(err, archive.Close(), compressed.Close())
	return out.Bytes(), err
}
