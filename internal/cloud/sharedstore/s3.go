package sharedstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

type object struct {
	*bucket
	key string
}

func (o *object) Get(ctx context.Context, tag string) (Content, error) {
	return o.get(ctx, o.key, tag, textfile.ReadAll)
}

func (o *object) Put(ctx context.Context, text []byte) error { return o.put(ctx, o.key, text, nil) }

func (o *object) PutPrivate(ctx context.Context, text []byte) error { return o.Put(ctx, text) }

func (*object) Public(context.Context) (bool, error) { return false, nil }

func (o *object) Swap(ctx context.Context, old Content, text []byte) (bool, error) {
	err := o.put(ctx, o.key, text, &old.Tag)
	answer, ok := errors.AsType[refused](err)
	if !ok || !answer.aboutCondition() {
		return true, err
	}
	now, err := o.Get(ctx, "")
	switch {
	case errors.Is(err, ErrUnreachable), errors.Is(err, fs.ErrPermission) && answer.status == http.StatusPreconditionFailed:
		return true, err
	case err == nil && bytes.Equal(now.Text, text):
		return true, nil // the reply to an earlier try was lost
	case !bytes.Equal(now.Text, old.Text):
		return true, fmt.Errorf("s3://%s/%s was %w", o.name, o.key, ErrConflict)
	}
	// Nothing has changed, so the store has no conditional writes, as OSS has not.
	return false, o.Put(ctx, text)
}

func (b *bucket) get(ctx context.Context, key, tag string, read func(io.Reader) ([]byte, error)) (content Content, _ error) {
	input := &s3.GetObjectInput{Bucket: &b.name, Key: &key}
	if tag != "" {
		input.IfNoneMatch = &tag
	}
	var unfit error
	err := b.call(ctx, key, awsenv.ReadObject, func(ctx context.Context, client *s3.Client) error {
		reply, err := client.GetObject(ctx, input)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		// A broken transfer is worth another try; a text that is refused is not.
		received, err := io.ReadAll(io.LimitReader(reply.Body, textfile.MaxSize+1))
		content = Content{Tag: aws.ToString(reply.ETag), Modified: aws.ToTime(reply.LastModified)}
		content.Text, unfit = read(bytes.NewReader(received))
		return err
	})
	if err == nil && unfit != nil {
		err = &fs.PathError{Op: "read", Path: "s3://" + b.name + "/" + key, Err: unfit}
	}
	return content, err
}

// put sets a condition if tag is not nil: that the object has that tag, or for "" that there is none.
func (b *bucket) put(ctx context.Context, key string, text []byte, tag *string) error {
	const permission = "s3:PutObject and, if the bucket is encrypted with KMS, kms:GenerateDataKey"
	return b.call(ctx, key, permission, func(ctx context.Context, client *s3.Client) error {
		input := &s3.PutObjectInput{Bucket: &b.name, Key: &key, Body: bytes.NewReader(text), ContentType: aws.String("application/json")}
		if tag != nil && *tag == "" {
			input.IfNoneMatch = aws.String("*")
		} else {
			input.IfMatch = tag
		}
		_, err := client.PutObject(ctx, input)
		return err
	})
}

type prefix struct {
	bucket *bucket
	key    string
	// scanned spares the next Scan the members whose ETag is the same.
	scanned map[string]Content
	// ahead is how far the store's clock is ahead of ours.
	ahead time.Duration
}

func (p *prefix) Now() time.Time { return time.Now().Add(p.ahead) }

func (p *prefix) Get(ctx context.Context, name string) ([]byte, error) {
	return p.get(ctx, name, MaxEntry)
}

func (p *prefix) get(ctx context.Context, name string, limit int) ([]byte, error) {
	content, err := p.bucket.get(ctx, p.key+name, "", func(r io.Reader) ([]byte, error) { return readEntry(r, limit) })
	return content.Text, err
}

func (p *prefix) GetPrivate(ctx context.Context, names ...string) ([]Entry, error) {
	entries := make([]Entry, len(names))
	err := untilFailure(ctx, len(names), func(ctx context.Context, i int) error {
		text, err := p.get(ctx, names[i], MaxPrivateEntry)
		if entries[i] = (Entry{Name: names[i], Text: text, Err: err}); errors.Is(err, ErrUnreachable) {
			return err
		}
		return nil
	})
	return entries, err
}

func (p *prefix) PutPrivate(ctx context.Context, name string, text []byte) error {
	return p.Put(ctx, name, text)
}

func (p *prefix) List(ctx context.Context, suffix string) ([]Entry, error) {
	entries, _, err := p.list(ctx, suffix)
	return entries, err
}

func (p *prefix) Put(ctx context.Context, name string, text []byte) error {
	return p.bucket.put(ctx, p.key+name, text, nil)
}

func (p *prefix) Remove(ctx context.Context, names ...string) error {
	return untilFailure(ctx, len(names), func(ctx context.Context, i int) error {
		key := p.key + names[i]
		return p.bucket.call(ctx, key, "s3:DeleteObject", func(ctx context.Context, client *s3.Client) error {
			_, err := client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &p.bucket.name, Key: &key})
			return err
		})
	})
}

func (p *prefix) Scan(ctx context.Context, suffix string) ([]Entry, error) {
	entries, tags, err := p.list(ctx, suffix)
	if err != nil {
		return nil, err
	}
	err = untilFailure(ctx, len(entries), func(ctx context.Context, i int) error {
		entry := &entries[i]
		if known := p.scanned[entry.Name]; entry.Err != nil || known.Tag == tags[i] && known.Tag != "" {
			entry.Text = known.Text
			return nil
		}
		if entry.Text, entry.Err = p.Get(ctx, entry.Name); errors.Is(entry.Err, fs.ErrNotExist) || errors.Is(entry.Err, fs.ErrPermission) {
			return nil
		}
		return entry.Err
	})
	if err != nil {
		return nil, err
	}
	p.scanned = map[string]Content{}
	for i, entry := range entries {
		if entry.Err == nil {
			p.scanned[entry.Name] = Content{Text: entry.Text, Tag: tags[i]}
		}
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return errors.Is(e.Err, fs.ErrNotExist) }), nil
}

func (p *prefix) list(ctx context.Context, suffix string) (entries []Entry, tags []string, _ error) {
	input := &s3.ListObjectsV2Input{Bucket: &p.bucket.name, Prefix: &p.key, Delimiter: aws.String("/")}
	for {
		var page *s3.ListObjectsV2Output
		err := p.bucket.call(ctx, p.key, "s3:ListBucket", func(ctx context.Context, client *s3.Client) (err error) {
			page, err = client.ListObjectsV2(ctx, input)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		if date, dated := middleware.GetServerTime(page.ResultMetadata); dated {
			// The date is in whole seconds, and has been on its way. Where our clock agrees with it, ours is the finer.
			p.ahead = time.Until(date)
			if p.ahead > -2*time.Second && p.ahead <= 0 {
				p.ahead = 0
			}
		}
		for _, member := range page.Contents {
			entry := Entry{Name: strings.TrimPrefix(aws.ToString(member.Key), p.key), Modified: aws.ToTime(member.LastModified)}
			if aws.ToInt64(member.Size) > MaxEntry {
				entry.Err = tooLarge(MaxEntry)
			}
			if strings.HasSuffix(entry.Name, suffix) {
				entries, tags = append(entries, entry), append(tags, aws.ToString(member.ETag))
			}
		}
		if input.ContinuationToken = page.NextContinuationToken; aws.ToString(input.ContinuationToken) == "" {
			return entries, tags, nil
		}
	}
}

// untilFailure stops at the first error, so that an outage is not sat through once for each member.
func untilFailure(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	inParallel(count, func(i int) {
		if ctx.Err() != nil {
			return
		}
		if err := do(ctx, i); err != nil {
			fail(err)
		}
	})
	return context.Cause(ctx)
}
