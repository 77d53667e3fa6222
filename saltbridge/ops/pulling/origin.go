package pulling

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/archive"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// ArchiveArgs name an archive, in place of an image.
type ArchiveArgs struct {
	Archive         Location    `arg:"archive,location" help:"In place of image: a tar file, a zip file or one plain file, compressed or not. It is a path, or a URL with https://, http:// or, under Salt, salt://."`
	ArchiveHash     ArchiveHash `arg:"archive_hash,location" help:"The archive's SHA-256, SHA-384 or SHA-512, or the path or URL of a checksum file that has it. An archive at an HTTP or HTTPS URL needs it."`
	StripComponents int         `arg:"strip_components" help:"How many leading components each path in the archive loses, as with tar. The argument source names what is left."`
	Unpack          bool        `arg:"unpack" default:"true" help:"With false, the archive is taken as one plain file, whatever it holds."`
}

// Location is an archive's. It may hold a login, so it is never shown.
type Location string

func (*Location) ArgType() string { return "text" }

func (l *Location) DecodeArg(value any) error {
	text, isText := value.(string)
	if !isText {
		return errors.New("want one path or URL, as text")
	}
	*l = Location(scalar.Trim(text))
	_, err := archive.ParseLocation(string(*l))
	return err
}

// ArchiveHash is a hash, or else the location of a checksum file.
type ArchiveHash string

func (*ArchiveHash) ArgType() string { return "text" }

func (h *ArchiveHash) DecodeArg(value any) error {
	text, _ := value.(string)
	text = scalar.Trim(text)
	if hash, ok := archive.ParseHash(text); ok {
		*h = ArchiveHash(hash)
		return nil
	}
	if strings.Contains(text, "://") || strings.HasPrefix(text, "/") {
		return (*Location)(h).DecodeArg(text)
	}
	const md5Bytes, sha1Bytes = 16, 20
	raw, err := hex.DecodeString(text[strings.IndexAny(text, "=:")+1:])
	if err == nil && (len(raw) == md5Bytes || len(raw) == sha1Bytes) {
		return errors.New("an MD5 or SHA-1 can be forged; give a SHA-256 or SHA-512")
	}
	return errors.New("want sha256= and 64 hexadecimal digits, sha512= and 128, or the absolute path or URL of a checksum file")
}

// Origin is where files come from: an image or an archive. It may be a map's key.
type Origin struct {
	Image string
	ArchiveArgs
}

// IsArchive is false for an image.
func (o Origin) IsArchive() bool { return o.Archive != "" }

// String holds no secret.
func (o Origin) String() string {
	if !o.IsArchive() {
		return o.Image
	}
	location, _ := archive.ParseLocation(string(o.Archive)) // It was checked when it was decoded.
	return location.String()
}

// Check finds what is wrong with the arguments together.
func (o Origin) Check() error {
	switch {
	case o.Image != "" && o.IsArchive():
		return errors.New("want an image or an archive, not both")
	case o.Image == "" && !o.IsArchive():
		return errors.New(`argument "image": required, but missing or empty; or give archive`)
	case o.IsArchive():
		_, err := o.archive()
		return err
	case o.ArchiveHash != "" || o.StripComponents != 0 || !o.Unpack:
		return errors.New("archive_hash, strip_components and unpack need archive, and do not apply to an image")
	}
	return nil
}

// Selection is SelectionOf, and takes all of an archive when there is no source.
func (o Origin) Selection(sources []string, include, exclude GlobList) image.Selection {
	selection := SelectionOf(sources, include, exclude)
	selection.Whole = o.IsArchive() && len(sources) == 0
	return selection
}

// CheckWith is Check for arguments among which an image needs a source.
func (o Origin) CheckWith(sources []string) error {
	if err := o.Check(); err != nil {
		return err
	}
	if len(sources) == 0 && !o.IsArchive() {
		return errors.New(`argument "source": required, but missing or empty`)
	}
	return nil
}

func (a ArchiveArgs) archive() (*archive.Archive, error) {
	location, err := archive.ParseLocation(string(a.Archive))
	if err != nil {
		return nil, err
	}
	from := &archive.Archive{Location: location, Strip: a.StripComponents, Form: image.ByContent}
	if !a.Unpack {
		from.Form = image.AsIs
	}
	switch {
	case a.StripComponents < 0:
		return nil, errors.New(`argument "strip_components": must not be negative`)
	case a.StripComponents > 0 && !a.Unpack:
		return nil, errors.New("strip_components does not apply with unpack: false")
	case a.ArchiveHash == "" && location.IsRemote():
		return nil, fmt.Errorf("%s is remote, so it needs archive_hash: its SHA-256, or the URL of its checksum file", location)
	case a.ArchiveHash == "":
		return from, nil
	}
	var isHash bool
	if from.Hash, isHash = archive.ParseHash(string(a.ArchiveHash)); isHash {
		return from, nil
	}
	checksums, err := archive.ParseLocation(string(a.ArchiveHash))
	from.Checksums = &checksums
	return from, err
}

// ResolveOrigin is Resolve for an origin that has passed Check.
func (i *Images) ResolveOrigin(ctx context.Context, call *op.Call, args *ImageArgs, origin Origin) (*store.Image, error) {
	if !origin.IsArchive() {
		return i.Resolve(ctx, call, args, origin.Image)
	}
	if args.Verify != nil {
		return nil, op.Errorf(op.BadArgument, "verify checks the signatures of images, and cannot check the archive %s; "+
			"give archives a state of their own, with archive_hash", origin)
	}
	from, err := origin.archive()
	if err != nil {
		return nil, err
	}
	opened, err := i.Store()
	if err != nil {
		return nil, err
	}
	from.Download = i.Runtimes().Registry().Download
	query := image.Query{Progress: progressOf(call), Warn: call.Warn, DryRun: call.Test}
	return opened.ResolveArchive(ctx, image.Request{Query: query, Pull: image.Pull(args.Pull)}, from)
}
