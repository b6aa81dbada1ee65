package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

var (
	// ErrDamaged matches a record that cannot be understood.
	ErrDamaged = errors.New("damaged")
	// ErrNewer matches a record written by a later release.
	ErrNewer = errors.New("written by a newer hpc-agent")
)

// Record is a JSON file holding {"version": N, "data": T}.
type Record[T any] struct {
	Path    string
	Version int
}

type envelope[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// Load reads the record. The error matches fs.ErrNotExist, ErrDamaged or ErrNewer where those apply.
func (r Record[T]) Load() (T, error) {
	text, err := ReadFile(r.Path)
	if err != nil {
		var none T
		return none, err
	}
	return r.Decode(text)
}

// MaxSize bounds what is read of a state file. None that we write comes near it.
const MaxSize = 64 << 20

// ReadFile takes a file beyond MaxSize for a damaged one, and reads none of it.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > MaxSize {
		return nil, fmt.Errorf("%s is %w: it is larger than the limit of %d MiB", path, ErrDamaged, MaxSize>>20)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = text.ReadFrom(io.LimitReader(file, MaxSize))
	return text.Bytes(), err
}

// Decode is Load for text that was read elsewhere.
func (r Record[T]) Decode(text []byte) (T, error) {
	var none T
	var stored envelope[*T]
	err := json.Unmarshal(text, &stored)
	switch {
	case stored.Version > r.Version:
		return none, fmt.Errorf("%s was %w (format %d); upgrade again, or remove the file", r.Path, ErrNewer, stored.Version)
	case err != nil:
		return none, fmt.Errorf("%s is %w: %w", r.Path, ErrDamaged, err)
	case stored.Version < 1 || stored.Data == nil:
		return none, fmt.Errorf("%s is %w: it lacks a version or data", r.Path, ErrDamaged)
	}
	return *stored.Data, nil
}

// Encode is the text that Save writes.
func (r Record[T]) Encode(data T) ([]byte, error) {
	text, err := json.Marshal(envelope[T]{r.Version, data})
	return append(text, '\n'), err
}

// Save replaces the record durably, making its folder if need be. It never replaces one from a later release.
func (r Record[T]) Save(data T) error {
	if _, err := Record[struct{}](r).Load(); errors.Is(err, ErrNewer) {
		return err
	}
	text, err := r.Encode(data)
	if err == nil {
		err = MakeDir(filepath.Dir(r.Path), 0o755)
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", r.Path, err)
	}
	return WriteFile(r.Path, text, 0o644)
}

// Exists follows links, and takes a path that cannot be looked at for absent.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
