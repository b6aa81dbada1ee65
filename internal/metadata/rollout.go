package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// rolloutFormat stands under publishedKey. An agent that does not know it reports an error and runs nothing.
const rolloutFormat = "rollout-1"

// Rollout is a stable document, a candidate, and who is to have which. They are one file, so that no cache
// can show a node half of a change.
type Rollout struct {
	Stable, Candidate *Document
	Progress
}

// Progress is how far a Rollout has come.
type Progress struct {
	// Sizes are how many nodes have the candidate in each wave but the last, which is every node.
	Sizes []int `json:"Sizes"`
	// Wave counts from 1, and began at Since.
	Wave  int       `json:"Wave"`
	Since time.Time `json:"Since"`
	// Driver is a token of the one command that may widen the rollout unasked.
	Driver string `json:"Driver"`
	// Members are the ids of the nodes in the waves so far, in order. Everyone needs no list.
	Members []string `json:"Members,omitempty"`
	// LeftOut are the nodes that had failed or were not live when they were given the candidate.
	LeftOut []string `json:"LeftOut,omitempty"`
	// Widened is when a node was last given the candidate. Like Since, it is by the clock of the reports' storage.
	Widened time.Time `json:"Widened,omitzero"`
	// Kinds are those that the candidate changes.
	Kinds []Kind `json:"Kinds,omitempty"`
	// Called are asked to report at each poll, each since a time. One that does is alive, and so may become a canary.
	// It also shows that the reports' storage works while another node is silent.
	Called map[string]time.Time `json:"Called,omitempty"`
	// SoakLast says that the last wave is watched like the others.
	SoakLast bool `json:"SoakLast,omitempty"`
}

// Kind is the nodes that apply the same resource and configs. Until it has Passed, only its Canaries have the candidate.
type Kind struct {
	Name string `json:"Name"`
	// Nodes is how many it had when it was found.
	Nodes    int      `json:"Nodes"`
	Canaries []string `json:"Canaries,omitempty"`
	// Named says that a person chose the first Canaries.
	Named  bool `json:"Named,omitempty"`
	Passed bool `json:"Passed,omitempty"`
}

// Watch is what a rollout asks of a node, besides applying its side.
type Watch struct {
	// Trial: once it has begun the candidate, the node is to look at its services and report at each poll.
	Trial bool `json:"trial,omitempty"`
	// Called: it is to report at each poll in any case.
	Called bool `json:"called,omitempty"`
}

type storedRollout struct {
	Format    string          `json:"HpcAgent::Published"`
	Progress  Progress        `json:"Rollout"`
	Stable    json.RawMessage `json:"Stable"`
	Candidate json.RawMessage `json:"Candidate"`
}

// Waves counts the last one too.
func (p Progress) Waves() int { return len(p.Sizes) + 1 }

// Last reports whether this is the last wave.
func (p Progress) Last() bool { return p.Wave == p.Waves() }

// Everyone reports whether every node is to have the candidate.
func (p Progress) Everyone() bool {
	return p.Last() && !slices.ContainsFunc(p.Kinds, func(k Kind) bool { return !k.Passed })
}

// IsCanary reports whether a node is trying the candidate for a kind that has yet to pass.
func (p Progress) IsCanary(node string) bool {
	return slices.ContainsFunc(p.Kinds, func(k Kind) bool { return !k.Passed && slices.Contains(k.Canaries, node) })
}

// Watching is what the rollout asks of a node.
func (p Progress) Watching(node string) Watch {
	_, called := p.Called[node]
	canary := p.IsCanary(node)
	return Watch{Trial: p.Includes(node) && (!p.Last() || p.SoakLast || canary), Called: called || canary}
}

// Includes reports whether a node is to have the candidate.
func (p Progress) Includes(node string) bool {
	_, member := slices.BinarySearch(p.Members, node)
	return member || p.Everyone()
}

// Encode is the text of the shared file.
func (r Rollout) Encode() ([]byte, error) {
	stable, stableErr := r.Stable.Encode()
	candidate, candidateErr := r.Candidate.Encode()
	if err := errors.Join(stableErr, candidateErr); err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	encoder := json.NewEncoder(&compact)
	encoder.SetEscapeHTML(false) // so that each document comes out again byte for byte
	if err := encoder.Encode(storedRollout{rolloutFormat, r.Progress, stable, candidate}); err != nil {
		return nil, err
	}
	return Indent(compact.Bytes())
}

func parseRollout(location string, text []byte) (*Document, error) {
	damaged := func(err error) error {
		return fault.Inputf("the rollout in %s is damaged; publish again: %w", location, err)
	}
	var stored storedRollout
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, damaged(err)
	}
	r := &Rollout{Progress: stored.Progress}
	if r.Wave < 1 || r.Wave > r.Waves() {
		return nil, damaged(fmt.Errorf("it is at wave %d of %d", r.Wave, r.Waves()))
	}
	slices.Sort(r.Members)
	slices.Sort(r.LeftOut)
	var stableErr, candidateErr error
	r.Stable, stableErr = ParseDocument(location, stored.Stable)
	r.Candidate, candidateErr = ParseDocument(location, stored.Candidate)
	if stableErr != nil || candidateErr != nil || r.Stable.Rollout != nil || r.Candidate.Rollout != nil {
		return nil, damaged(errors.New("it lacks its stable document or its candidate"))
	}
	return r.side(r.Stable), nil
}

func (r *Rollout) side(document *Document) *Document {
	chosen := *document
	chosen.Rollout, chosen.candidate = r, document == r.Candidate
	return &chosen
}

// For is the document that a node is to have. Its id is asked for only during a rollout.
func (d *Document) For(node func() string) *Document {
	r := d.Rollout
	if r == nil || node == nil {
		return d
	}
	id, side := node(), r.Stable
	if r.Includes(id) {
		side = r.Candidate
	}
	chosen := r.side(side)
	chosen.watch = r.Watching(id)
	return chosen
}

// standing tells a person which side of a rollout the document is. It is "" outside one.
func (d *Document) standing() string {
	r := d.Rollout
	if r == nil {
		return ""
	}
	side := "stays on " + r.Stable.version
	if d.candidate {
		side = "is in it"
	}
	return fmt.Sprintf("wave %d of %d is rolling out %s; this node %s", r.Wave, r.Waves(), r.Candidate.version, side)
}
