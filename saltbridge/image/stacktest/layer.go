// Package stacktest is for tests only. It generates stacks of layers, and says
// what they amount to by the plainest means: unpack each, and lay it over the
// ones before. It shares no code with package image.
package stacktest

import (
	"archive/tar"
	"bytes"
)

// Entry is one member of a layer.
type Entry struct {
	Name string
	// Type is a tar type flag.
	Type         byte
	Mode         int64
	UID, GID     int
	Link         string
	Content      string
	Capabilities string
}

// Layer lists entries in the order of the tar stream.
type Layer []Entry

// Header is the entry's tar header.
func (e Entry) Header() *tar.Header {
	header := &tar.Header{
		Name: e.Name, Typeflag: e.Type, Mode: e.Mode, Uid: e.UID, Gid: e.GID,
		Linkname: e.Link, Size: int64(len(e.Content)),
	}
	if e.Capabilities != "" {
		header.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": e.Capabilities}
	}
	return header
}

// Tar encodes the layer. It panics on an entry that tar cannot hold.
func (l Layer) Tar() []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, entry := range l {
		must(writer.WriteHeader(entry.Header()))
		_, err := writer.Write([]byte(entry.Content))
		must(err)
	}
	must(writer.Close())
	return buffer.Bytes()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
