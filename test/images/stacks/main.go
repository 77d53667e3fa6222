// Command stacks lets a test hold the layer model against a real container.
//
//	stacks write DIR COUNT PARENTS   writes COUNT generated stacks as one set of layers, and prints the model's files
//	stacks list                      prints the real files, in the same form
//
// PARENTS is "listed" or "implied".
package main

import (
	"archive/tar"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"saltbridge/saltbridge/image/stacktest"
)

const (
	root   = "/stacks"
	height = 5
)

type description struct {
	Type         string `json:"type"`
	Mode         int64  `json:"mode"`
	UID          int    `json:"uid"`
	GID          int    `json:"gid"`
	Link         string `json:"link"`
	Content      string `json:"content"`
	Capabilities string `json:"capabilities"`
}

var files = map[string]description{}

func note(path string, e stacktest.Entry) {
	if e.Type == tar.TypeSymlink {
		e.Mode = 0o777
	}
	kind := map[byte]string{tar.TypeReg: "file", tar.TypeDir: "dir", tar.TypeSymlink: "symlink", tar.TypeFifo: "fifo"}[e.Type]
	files[path] = description{kind, e.Mode, e.UID, e.GID, e.Link, e.Content, hex.EncodeToString([]byte(e.Capabilities))}
}

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 4 && args[0] == "write":
		err = write(args[1], args[2], args[3] == "listed")
	case len(args) == 1 && args[0] == "list":
		err = filepath.Walk(root, list)
	default:
		log.Fatal("usage: stacks write DIR COUNT PARENTS | stacks list")
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(files)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func write(dir, count string, listsParents bool) error {
	seeds, err := strconv.ParseUint(count, 10, 32)
	if err != nil {
		return err
	}
	layers := make([]stacktest.Layer, height)
	for seed := range seeds {
		generator := stacktest.NewGenerator(seed)
		generator.Root, generator.Portable, generator.ListsParents = fmt.Sprint(root, "/", seed), true, listsParents
		for i, layer := range generator.Stack(height) {
			layers[i] = append(layers[i], layer...)
		}
	}
	for i, layer := range layers {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".tar")), layer.Tar(), 0o600); err != nil {
			return err
		}
	}
	stacktest.Apply(layers).Lstat(root).Walk(root, func(path string, node *stacktest.Node) { note(path, node.Entry) })
	return nil
}

func list(path string, info fs.FileInfo, err error) error {
	// overlayfs lists the whiteouts in a directory that only one layer has.
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(info, "")
	if err != nil {
		return err
	}
	entry := stacktest.Entry{Type: header.Typeflag, Mode: header.Mode & 0o7777, UID: header.Uid, GID: header.Gid}
	switch entry.Type {
	case tar.TypeSymlink:
		entry.Link, err = os.Readlink(path)
	case tar.TypeReg:
		value := make([]byte, 64)
		if size, err := syscall.Getxattr(path, "security.capability", value); err == nil {
			entry.Capabilities = string(value[:size])
		}
		var content []byte
		content, err = os.ReadFile(path)
		entry.Content = string(content)
	}
	note(path, entry)
	return err
}
