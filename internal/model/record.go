package model

import (
	"context"
	"errors"
	"time"
)

// Mark is a fact about a run that is kept as a tag in the cloud.
type Mark string

// The marks. None is ever taken back while the cluster exists.
const (
	MarkProvisioned       Mark = "provisioned"
	MarkBootstrapComplete Mark = "bootstrap-complete"
	MarkPreserved         Mark = "preserved"
)

// RecordVersion is the format version of a Record.
const RecordVersion = 1

// KindRecord is the kind under which the record is listed, in either cloud.
const KindRecord = "cluster-record"

// RecordName is the name of a cluster's record in the cloud.
func RecordName(infraID string) string { return infraID + "-provisioner" }

// Record is what the cloud holds about a cluster as a whole. It is made first
// and deleted last, and holds no secret. The cluster's machines may be able to
// write it, so it serves to refuse and to name, and is never followed.
type Record struct {
	// Build is drawn when provisioning begins, since the same assets can be
	// applied again after a destroy. It is empty for a cluster that was there
	// before its record.
	Build   string `json:"build,omitempty"`
	Backend string `json:"backend,omitempty"`
	// Place is where the backend's shared records are, if it has any.
	Place      string `json:"place,omitempty"`
	Destroying bool   `json:"destroying,omitempty"`
	Claim      Claim  `json:"claim,omitzero"`
}

// Claim says which command is changing the cluster. It is zero if none is.
type Claim struct {
	// Directory and Run tell the holder's directory and process from all others.
	Directory string `json:"directory"`
	Run       string `json:"run"`
	// Holder names it for people. A store may cut it short.
	Holder string `json:"holder"`
	// Renewals makes each write differ from the one before.
	Renewals int `json:"renewals"`
}

// The limits, in bytes, of a Record's fields, which a store must keep whole.
const (
	// MaxRecordID is that of Build, Backend, Directory and Run.
	MaxRecordID = 16
	MaxPlace    = 100
)

// StoredRecord is a record as it was read.
type StoredRecord struct {
	Record
	// Revision changes with each write.
	Revision string
	// Age is the time since the last write by the cloud's own clock, or zero.
	Age time.Duration
	// Unreadable marks a record of which only Revision and Age are known, since
	// its content is denied to us or damaged.
	Unreadable bool
}

// RecordStore keeps one cluster's record, and lets only one of two writers win.
type RecordStore interface {
	// ReadRecord returns nil if there is none, and refuses a newer format.
	ReadRecord(ctx context.Context) (*StoredRecord, error)
	// WriteRecord replaces the given revision, or with none makes the record. It
	// returns the new revision. After any error, the write may have happened.
	WriteRecord(ctx context.Context, record Record, revision string) (string, error)
	// DeleteRecord removes the given revision and all that was made to hold it.
	// With none, it removes only what a cut-off write or deletion left of that.
	DeleteRecord(ctx context.Context, revision string) error
}

// The errors of a RecordStore that the runner acts on.
var (
	// ErrConflict means that the record is not, or no longer, of that revision.
	ErrConflict = errors.New("the cluster's record was changed by another run")
	// ErrNotAllowed means that permissions or a quota forbid the write.
	ErrNotAllowed = errors.New("the cluster's record cannot be written")
)
