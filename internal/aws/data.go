package aws

import (
	"context"
	"fmt"
	"sync"

	"github.com/kballard/go-shellquote"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

const (
	// partMark says that a disk was a machine's, or a snapshot the boot image's.
	// Its value is the resource's own ID, so that a copy of the tag says nothing.
	partMark = markPrefix + "disposable"
	// backupTag is on all that AWS Backup manages, and nobody else can set it.
	backupTag = "aws:backup:source-resource"

	backupReason = "AWS Backup manages it"
)

// command is a line for the user's shell.
func (c *Cloud) command(words ...string) string {
	return "aws " + shellquote.Join(append(words, "--region", c.id.Region)...)
}

func gibibytes(size *int32) string {
	if size == nil {
		return ""
	}
	return fmt.Sprintf("%d GiB", *size)
}

func byteSize(bytes int64) string {
	size, unit := float64(bytes), ""
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size, unit = size/1024, next
		}
	}
	if unit == "" {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}

// keepAlways keeps the data even under --include-data. The first reason stands.
func keepAlways(data *sweep.Data, reason string) {
	if !data.Always {
		data.Reason, data.Always = reason, true
	}
}

func (f found) keepForNeighbour() {
	if f.neighbour != "" {
		keepAlways(f.Data, "the cluster "+f.neighbour+" tags it too")
	}
}

// volumeData is for what a reclaim policy decides on.
func volumeData(f found, size, command string) *sweep.Data {
	record := func(ctx context.Context, answer string) error { return concise(f.setTag(sweep.AnswerTag, answer)(ctx)) }
	return &sweep.Data{Size: size, Command: command, Answer: f.tags[sweep.AnswerTag], Record: record}
}

// markAsPart comes before the end of the machine or image that proves it one.
func (c *Cloud) markAsPart(id string) step {
	return orGone(c.tagEC2(tags{ClusterTag(c.id.InfraID): Owned, partMark: id}, id))
}

// backupCommand cannot name the vault, which only AWS Backup knows.
func (s *search) backupCommand(arn string) string {
	return s.command("backup", "delete-recovery-point", "--backup-vault-name", "VAULT", "--recovery-point-arn", arn)
}

// lastingTag is a tag that data needs for a later run to judge it as this one
// does, when the rest of the cluster is gone.
type lastingTag struct {
	on         found
	key, value string
}

func (s *search) needsTag(f found, key, value string) {
	s.locked(func() { s.lastingTags = append(s.lastingTags, lastingTag{f, key, value}) })
}

// writeLastingTags tries each once. A refusal costs no data, so it only warns.
func (s *search) writeLastingTags(ctx context.Context, tried *sync.Map) error {
	return parallel.Each(ctx, parallelReads, s.lastingTags, func(ctx context.Context, t lastingTag) error {
		if _, again := tried.LoadOrStore(t.on.ID+" "+t.key, true); again {
			return nil
		}
		if err := unlessGone(t.on.setTag(t.key, t.value)(ctx)); err != nil && ctx.Err() == nil {
			s.log.Warn(fmt.Sprintf("cannot tag %s %s with %s, so a later destroy may leave it: %v", t.on.Kind, t.on.ID, t.key, concise(err)))
		}
		return nil
	})
}
