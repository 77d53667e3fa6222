package running

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
)

// CollectStyleArgs say what collected files become on the host.
type CollectStyleArgs struct {
	CollectUser  installing.Account `arg:"collect_user" help:"The user of this host who owns what is collected. When unset: the daemon's, usually root."`
	CollectGroup installing.Account `arg:"collect_group" help:"The group of what is collected. When unset: the daemon's, usually root."`
	CollectMode  *op.Mode           `arg:"collect_mode" help:"The mode of each collected file. When unset: its own, narrowed if a directory kept it private."`
}

// CollectStyle is CollectStyleArgs with its accounts looked up. What was not given is nil.
type CollectStyle struct {
	UID  *int     `json:"uid,omitempty"`
	GID  *int     `json:"gid,omitempty"`
	Mode *op.Mode `json:"mode,omitempty"`
}

// CollectStyle is called before the run, which a mistyped name would waste.
func (a *CollectStyleArgs) CollectStyle(ctx context.Context) (CollectStyle, error) {
	uid, userErr := a.CollectUser.ID(ctx, installing.UserDatabase)
	gid, groupErr := a.CollectGroup.ID(ctx, installing.GroupDatabase)
	if err := errors.Join(userErr, groupErr); err != nil {
		return CollectStyle{}, err
	}
	style := CollectStyle{Mode: a.CollectMode}
	if uid >= 0 {
		style.UID = &uid
	}
	if gid >= 0 {
		style.GID = &gid
	}
	return style, nil
}

// entries returns what to install at destination. barred has the permission
// bits of those whom the directories above the source kept out.
func (s CollectStyle) entries(gathered *container.Gathered, origin *install.Origin, destination string, barred uint32) []install.Entry {
	style := installing.Style{UID: -1, GID: -1, Mode: s.Mode}
	if s.UID != nil {
		style.UID = *s.UID
	}
	if s.GID != nil {
		style.GID = *s.GID
	}
	entries := GatheredEntries(gathered, style, origin)
	if root := gathered.Entries[0]; root.Type == image.Dir {
		// Images make a directory writable by all so that any user can run in them.
		entries[0].Mode = 0o700 | root.Mode&0o055&^barred
	}
	if s.Mode == nil {
		keepPrivate(entries, destination, barred)
	}
	return entries
}

// keepPrivate narrows the mode of each entry that a directory hid in the
// container, unless the directories that hold it on the host hide it too. Those
// that exist already keep their own modes.
func keepPrivate(entries []install.Entry, destination string, barredAbove uint32) {
	type barred struct{ inContainer, onHost uint32 }
	byDirectory := map[string]barred{}
	for i := range entries {
		entry := &entries[i]
		here := barred{inContainer: barredAbove}
		if i > 0 {
			here = byDirectory[path.Dir(entry.Path)]
		}
		if here.inContainer&^here.onHost != 0 {
			entry.Mode &^= here.inContainer
		}
		if entry.Kind != install.Dir {
			continue
		}
		widest := entry.Mode
		if present, err := os.Stat(filepath.Join(destination, entry.Path)); err == nil {
			widest |= uint32(present.Mode().Perm())
		}
		byDirectory[entry.Path] = barred{
			inContainer: here.inContainer | container.BarredBy(entry.Mode),
			onHost:      here.onHost | container.BarredBy(widest),
		}
	}
}
