package installing

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"math"
	"os"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/scalar"
)

// Args is embedded by operations that install files.
type Args struct {
	Mode     *op.Mode `arg:"mode" help:"The mode of each file. When unset: the image's."`
	User     Account  `arg:"user" help:"The user who owns what is installed. When unset: the daemon's, usually root."`
	Group    Account  `arg:"group" help:"The group of what is installed. When unset: the daemon's, usually root."`
	Preserve bool     `arg:"preserve" help:"Keep the image's numeric owners, setuid and setgid bits and file capabilities. The arguments mode, user and group still win."`
	Clean    bool     `arg:"clean" help:"Remove what the same owner installed in the directory earlier and no longer wants. Nothing else is ever removed."`
	Owner    string   `arg:"owner" help:"In whose name the files are recorded, for clean and uninstall. When unset: the state's ID, or name outside a state."`

	Release        arg.Word `arg:"release" help:"The name of a set of destinations, such as an application's, that rollback and uninstall can take as one."`
	ReleaseVersion arg.Word `arg:"release_version" help:"Your name for this version of the release. Calls with the same one belong together. When unset: the images' tags."`
}

// Style is Args with its accounts looked up.
type Style struct {
	Mode     *op.Mode
	preserve bool
	// UID and GID are -1 when they were not given.
	UID, GID int
	// awaited names the accounts that a dry run expects of an earlier state.
	awaited AccountNames
	// warnings has one for each of those.
	warnings []string
}

// Style looks up the accounts.
func (a *Args) Style(ctx context.Context, call *op.Call) (style Style, err error) {
	if a.ReleaseVersion != "" && a.Release == "" {
		return Style{}, op.Errorf(op.BadArgument, "release_version needs a release; name one with release=")
	}
	style = Style{Mode: a.Mode, preserve: a.Preserve, awaited: AccountNames{}}
	if style.UID, err = style.lookUp(ctx, call, a.User, UserDatabase); err != nil {
		return Style{}, err
	}
	style.GID, err = style.lookUp(ctx, call, a.Group, GroupDatabase)
	return style, err
}

// awaitedID stands in a dry run for the number of an account that is yet to be made.
const awaitedID = math.MaxInt32

func (s *Style) lookUp(ctx context.Context, call *op.Call, name Account, database AccountDatabase) (int, error) {
	id, err := name.ID(ctx, database)
	if err == nil || !call.IsStateDryRun() || op.CodeOf(err) != op.NotFound {
		return id, err
	}
	s.awaited.set(database, awaitedID, string(name))
	s.warnings = append(s.warnings, err.Error()+"; an earlier state must create it")
	return awaitedID, nil
}

// Directory is the entry of a destination that no directory in an image stands for.
func (s Style) Directory() install.Entry {
	plain := Style{UID: s.UID, GID: s.GID}
	return install.Entry{Path: ".", State: plain.State(image.Entry{Path: ".", Type: image.Dir})}
}

// State is what an entry becomes on this host.
func (s Style) State(entry image.Entry) install.State {
	state := install.State{
		Kind: installKinds[entry.Type], SHA256: entry.SHA256, Size: entry.Size, Target: entry.Link,
		Mode: entry.Mode &^ 0o6000, UID: os.Geteuid(), GID: os.Getegid(),
	}
	if s.preserve {
		state.Mode, state.UID, state.GID = entry.Mode, entry.UID, entry.GID
		state.Capabilities = hex.EncodeToString(entry.Capabilities)
	}
	if s.UID >= 0 {
		state.UID = s.UID
	}
	if s.GID >= 0 {
		state.GID = s.GID
	}
	switch {
	case entry.Type == image.File && s.Mode != nil:
		state.Mode = uint32(*s.Mode)
	case entry.Type == image.Dir && entry.Path == ".":
		state.Mode = 0o755
	case entry.Type == image.Dir && os.Geteuid() != 0:
		// Only root could ever change what a read-only directory holds.
		state.Mode |= 0o700
	}
	return state
}

var installKinds = map[image.Type]install.Kind{image.File: install.File, image.Dir: install.Dir, image.Symlink: install.Symlink}

// Request returns a request that still lacks its entries.
func (a *Args) Request(call *op.Call, to Destination) install.Request {
	return install.Request{
		Destination: string(to), Clean: a.Clean, RunID: call.RunID,
		Owner: cmp.Or(a.Owner, call.StateID, to.Path()), OwnerChosen: a.Owner != "",
		ByHand:  a.Owner == "" && call.StateID == "" && a.Release == "",
		Release: string(a.Release), ReleaseVersion: string(a.ReleaseVersion),
	}
}

// SourceHash is a SHA-256 in lower-case hexadecimal.
type SourceHash string

func (*SourceHash) ArgType() string { return "text" }

func (h *SourceHash) DecodeArg(value any) error {
	text, _ := value.(string)
	text = strings.ToLower(scalar.Trim(text))
	for _, prefix := range []string{"sha256=", "sha256:"} {
		text = strings.TrimPrefix(text, prefix)
	}
	if raw, err := hex.DecodeString(text); err != nil || len(raw) != 32 {
		return errors.New("want a SHA-256 as 64 hexadecimal digits, with or without sha256= before them")
	}
	*h = SourceHash(text)
	return nil
}
