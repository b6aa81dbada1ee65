package atomicfile

import (
	"bytes"
	"errors"
	"io"
)

// SameContent reports whether a write would change nothing. It leaves content rewound if the answer is no.
func SameContent(old io.Reader, oldSize int64, content io.ReadSeeker) (equal bool, err error) {
	size, err := content.Seek(0, io.SeekEnd)
	rewind := func() error {
		_, err := content.Seek(0, io.SeekStart)
		return err
	}
	if err = errors.Join(err, rewind()); err != nil || size != oldSize {
		return false, err
	}
	const chunk = 128 << 10
	ours, theirs := make([]byte, min(size, chunk)), make([]byte, min(size, chunk))
	for ; size > 0; size -= chunk {
		n := min(size, chunk)
		if _, err := io.ReadFull(content, ours[:n]); err != nil {
			return false, err
		}
		if _, err := io.ReadFull(old, theirs[:n]); err != nil || !bytes.Equal(ours[:n], theirs[:n]) {
			return false, rewind()
		}
	}
	return true, nil
}
