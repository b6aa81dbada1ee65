package fault

import "strings"

// Private is the part of an error that only root may read: what a command said, or was.
type Private struct {
	// Text ends the error's text.
	Text string
	// Output is as much as was kept of what the command printed.
	Output string
}

// privateHolder is an error whose text ends in a Private part.
type privateHolder interface{ Private() Private }

type privateError struct {
	error
	part Private
}

func (e privateError) Error() string    { return e.error.Error() + e.part.Text }
func (e privateError) Unwrap() error    { return e.error }
func (e privateError) Private() Private { return e.part }

// WithPrivate appends a Private part to err. Wrap the result with %w only: %v makes all of it public.
func WithPrivate(err error, part Private) error { return privateError{err, part} }

// Redact is err's text with each Private part replaced by what standIn returns for it. The rest is the
// public form, which names the step and the exit status. It has yet to be masked.
func Redact(err error, standIn func(Private) string) string {
	rest, end := err.Error(), ""
	var part Private
	if holder, ok := err.(privateHolder); ok {
		part = holder.Private()
		rest = strings.TrimSuffix(rest, part.Text)
	}
	var redacted strings.Builder
	var causes []string
	quoted := true
	for _, cause := range wrapped(err) {
		full, public := cause.Error(), Redact(cause, standIn)
		if causes = append(causes, public); full == public {
			continue
		}
		before, after, found := strings.Cut(rest, full)
		redacted.WriteString(before + public)
		rest, quoted = after, quoted && found
	}
	if part.Text != "" {
		end = standIn(part)
	}
	if !quoted {
		// A wrapper that rewrites its cause's text, as masking does, may have the private part anywhere.
		return strings.Join(causes, "\n") + end
	}
	return redacted.String() + rest + end
}

func wrapped(err error) []error {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk along the chain
	case interface{ Unwrap() []error }:
		return wrapper.Unwrap()
	case interface{ Unwrap() error }:
		if cause := wrapper.Unwrap(); cause != nil {
			return []error{cause}
		}
	}
	return nil
}
