package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

var (
	// ErrCorrupt marks a snapshot that does not match the hash at its end.
	ErrCorrupt = errors.New("it does not match its hash")
	// ErrNoSource says that no member is known to be up to date.
	ErrNoSource = errors.New("no member of etcd is known to be up to date, so a snapshot could be stale")
)

// Snapshot describes a verified file.
type Snapshot struct {
	Size   int64
	SHA256 string
	// Member and Revision are known only for one that was just taken. It holds
	// at least that revision.
	Member   string
	Revision int64
}

// Sources lists the members that a snapshot may come from, the best first: this
// node's own, then followers, since sending one slows a member down.
func (c *Cluster) Sources(local string) ([]Member, error) {
	sources := slices.DeleteFunc(healthy(c.Voters()), func(member Member) bool {
		return slices.Contains(c.Alarms, Alarm{Member: member.Name, Kind: pb.AlarmType_CORRUPT.String()})
	})
	if len(sources) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrNoSource, c.Health(nil).Detail)
	}
	rank := func(member Member) int {
		switch member.Name {
		case local:
			return 0
		case c.Leader:
			return 2
		}
		return 1
	}
	slices.SortStableFunc(sources, func(a, b Member) int { return rank(a) - rank(b) })
	return sources, nil
}

// download writes a verified snapshot to the file, from the first source that gives one.
func (t Target) download(ctx context.Context, sources []Member, file *os.File, progress func(done, total int64)) (Snapshot, error) {
	var faults []string
	for _, source := range sources {
		revision, err := t.stream(ctx, source, file, progress)
		if _, isLocal := errors.AsType[*os.PathError](err); isLocal || ctx.Err() != nil {
			return Snapshot{}, errors.Join(err, ctx.Err())
		}
		var snapshot Snapshot
		if err == nil {
			snapshot, err = verify(file)
		}
		if err == nil {
			snapshot.Member, snapshot.Revision = source.Name, revision
			return snapshot, nil
		}
		faults = append(faults, fmt.Sprintf("%s: %v", source.Name, err))
	}
	return Snapshot{}, fmt.Errorf("no member gave a whole snapshot: %s", strings.Join(faults, "; "))
}

func (t Target) stream(ctx context.Context, source Member, file *os.File, progress func(done, total int64)) (revision int64, err error) {
	c, err := t.connect(source.Endpoint)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	// A member that falls silent must leave time for the next.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(silenceLimit, cancel)
	defer silence.Stop()
	// After this read, the member has all that was committed before the call.
	if err := c.read(ctx); err != nil {
		return 0, err
	}
	status, err := c.status(ctx)
	if err != nil {
		return 0, err
	}
	chunks, err := pb.NewMaintenanceClient(c).Snapshot(ctx, &pb.SnapshotRequest{})
	if err != nil {
		return 0, explain(err)
	}
	for size := int64(0); ; silence.Reset(silenceLimit) {
		chunk, err := chunks.Recv()
		if errors.Is(err, io.EOF) {
			return status.Header.GetRevision(), errors.Join(file.Truncate(size), file.Sync())
		}
		if err != nil {
			return 0, explain(err)
		}
		if _, err := file.WriteAt(chunk.Blob, size); err != nil {
			return 0, err
		}
		size += int64(len(chunk.Blob))
		progress(size, size+int64(chunk.RemainingBytes))
	}
}

// silenceLimit is how long a member may send nothing of its snapshot.
const silenceLimit = 30 * time.Second

// verify checks the SHA-256 that follows the database, as a restore does.
func verify(file *os.File) (Snapshot, error) {
	info, err := file.Stat()
	if err != nil {
		return Snapshot{}, err
	}
	database := info.Size() - sha256.Size
	if database <= 0 {
		return Snapshot{}, ErrCorrupt
	}
	hash, stated := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, database)); err != nil {
		return Snapshot{}, err
	}
	if _, err := file.ReadAt(stated, database); err != nil {
		return Snapshot{}, err
	}
	if !bytes.Equal(hash.Sum(nil), stated) {
		return Snapshot{}, ErrCorrupt
	}
	hash.Write(stated)
	return Snapshot{Size: info.Size(), SHA256: hex.EncodeToString(hash.Sum(nil))}, nil
}
