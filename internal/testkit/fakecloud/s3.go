package fakecloud

import (
	"cmp"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// Bucket is the only bucket that an S3 has.
const Bucket = "fleet"

// S3 plays one bucket, addressed by path, on a port of its own. It checks the region of a signature only.
type S3 struct {
	*httptest.Server

	mu      sync.Mutex
	region  string
	refusal func(r *http.Request) (status int, code string)
	objects map[string]s3Object
	answers map[string]int
}

type s3Object struct {
	Key          string
	ETag         string
	Size         int
	LastModified time.Time
	content      []byte
}

// NewS3 starts an empty bucket in a region. The caller closes it.
func NewS3(region string) *S3 {
	s := &S3{region: region, objects: map[string]s3Object{}, answers: map[string]int{}}
	s.Server = httptest.NewServer(s)
	return s
}

// Env points a client here, with keys of its own.
func (s *S3) Env() []string {
	return []string{"AWS_ENDPOINT_URL_S3=" + s.URL, "AWS_ACCESS_KEY_ID=FAKEKEY", "AWS_SECRET_ACCESS_KEY=" + SecretKey}
}

// Refuse has every request put to refusal, which returns 0 to let it pass. Nil lets them all.
func (s *S3) Refuse(refusal func(r *http.Request) (status int, code string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = refusal
}

// Answers counts the requests with a method that got a status.
func (s *S3) Answers(method string, status int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answers[fmt.Sprint(method, status)]
}

// Object is what a key holds, or "" if it is missing.
func (s *S3) Object(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.objects[key].content)
}

func (s *S3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	status, reply := s.answer(w.Header(), r, body)
	s.answers[fmt.Sprint(r.Method, status)]++
	w.WriteHeader(status)
	_, _ = w.Write(reply)
}

func (s *S3) answer(header http.Header, r *http.Request, body []byte) (int, []byte) {
	refuse := func(status int, code string) (int, []byte) {
		return status, fmt.Appendf(nil, "<Error><Code>%s</Code><RequestId>%d</RequestId></Error>", code, time.Now().UnixNano())
	}
	if s.refusal != nil {
		if status, code := s.refusal(r); status != 0 {
			return refuse(status, code)
		}
	}
	bucket, key, _ := strings.Cut(r.URL.Path[1:], "/")
	object, found := s.objects[key]
	switch {
	case bucket != Bucket:
		return refuse(http.StatusNotFound, "NoSuchBucket")
	case !strings.Contains(r.Header.Get("Authorization"), "/"+s.region+"/s3/"):
		header.Set("X-Amz-Bucket-Region", s.region)
		return refuse(http.StatusMovedPermanently, "PermanentRedirect")
	case key == "":
		return http.StatusOK, s.list(r.URL.Query().Get("prefix"), r.URL.Query().Get("continuation-token"))
	case r.Method == http.MethodPut && r.Header.Get("If-Match") != "" && !found:
		return refuse(http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodPut && (r.Header.Get("If-None-Match") == "*" && found || cmp.Or(r.Header.Get("If-Match"), object.ETag) != object.ETag):
		return refuse(http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		s.objects[key] = s3Object{key, fmt.Sprintf(`"%.16X"`, sha256.Sum256(body)), len(body), time.Now().UTC(), body}
		return http.StatusOK, nil
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		return http.StatusNoContent, nil
	case !found:
		return refuse(http.StatusNotFound, "NoSuchKey")
	case r.Header.Get("If-None-Match") == object.ETag:
		return http.StatusNotModified, nil
	}
	header.Set("ETag", object.ETag)
	header.Set("Last-Modified", object.LastModified.Format(http.TimeFormat))
	return http.StatusOK, object.content
}

// list has tiny pages, so that every client is seen to turn them.
func (s *S3) list(prefix, after string) []byte {
	const pageSize = 2
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []s3Object
		NextContinuationToken string `xml:",omitempty"`
	}
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if name, inside := strings.CutPrefix(key, prefix); !inside || strings.Contains(name, "/") || key <= after {
			continue
		}
		if len(page.Contents) == pageSize {
			page.NextContinuationToken = page.Contents[pageSize-1].Key
			break
		}
		page.Contents = append(page.Contents, s.objects[key])
	}
	text, _ := xml.Marshal(page)
	return text
}
