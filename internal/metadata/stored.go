package metadata

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/fault"
	"github.com/hpc-agent/hpc-agent/internal/textfile"
)

// ErrUnavailable matches a stored document that is missing, unreachable or half written.
var ErrUnavailable = errors.New("unavailable")

type unavailable struct{ error }

func (e unavailable) Unwrap() error        { return e.error }
func (e unavailable) Is(target error) bool { return target == ErrUnavailable }

// Access is what reading a stored document may need.
type Access struct {
	Network awsenv.Network
	IMDS    *awsenv.IMDS
}

// Stored is a document in a file as a Source.
type Stored struct {
	load     func(ctx context.Context) ([]byte, error)
	location string
	text     []byte
	document *Document
}

// Open reads nothing yet.
func Open(location string, _ Access) *Stored {
	return &Stored{location: location, load: func(context.Context) ([]byte, error) {
		if strings.Contains(location, "://") {
			return nil, fault.Inputf("%s: metadata comes from a file", location)
		}
		text, err := textfile.Read(location)
		return text, fault.Input(err)
	}}
}

// ReadDocument reads a location once.
func ReadDocument(ctx context.Context, location string, access Access) (*Document, error) {
	return Open(location, access).Document(ctx)
}

// Document returns the current content, parsing it only if it has changed.
func (s *Stored) Document(ctx context.Context) (*Document, error) {
	text, err := s.load(ctx)
	if err != nil {
		return nil, err
	}
	if s.document == nil || !bytes.Equal(text, s.text) {
		document, err := ParseDocument(s.location, text)
		if err != nil {
			return nil, err
		}
		s.text, s.document = text, document
	}
	return s.document, nil
}

// Read implements Source. Every resource comes from the same reading of the document.
func (s *Stored) Read(ctx context.Context, resources ...string) (Reading, error) {
	document, err := s.Document(ctx)
	if err != nil {
		return Reading{}, unavailable{err}
	}
	return document.Read(ctx, resources...)
}
