package statedir

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"saltbridge/saltbridge/durable"
)

const (
	identityFile = "identity.json"
	// spareFile is a copy, which is read only to mend a damaged identityFile.
	spareFile      = "identity.spare.json"
	identityFormat = 1
)

// identify reads the folder's identity, and makes one only if there is none. A
// new one in place of a damaged one would repeat every run that has "once".
func identify(folder string) (*Dir, error) {
	path, sparePath := filepath.Join(folder, identityFile), filepath.Join(folder, spareFile)
	dir, err := readIdentity(path)
	spare, spareErr := readIdentity(sparePath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		dir = &Dir{Path: folder, Format: identityFormat, ID: hex.EncodeToString(random(8)), Key: random(32)}
		err = durable.WriteJSON(path, dir)
	case errors.Is(err, durable.ErrDamaged) && spareErr == nil:
		dir, err = spare, durable.WriteJSON(path, spare)
	case errors.Is(err, durable.ErrDamaged):
		err = fmt.Errorf("%s is damaged, and has no good spare; restore it from a backup, or remove it to get a new identity, "+
			"after which each run with once is made again, and containers and pods that are still there must be removed by hand", path)
	}
	if err != nil {
		return nil, err
	}
	if spareErr != nil || spare.ID != dir.ID || !bytes.Equal(spare.Key, dir.Key) {
		_ = durable.WriteJSON(sparePath, dir) // a full disk must not keep the daemon from starting
	}
	return dir, nil
}

func readIdentity(path string) (*Dir, error) {
	dir := &Dir{Path: filepath.Dir(path)}
	err := durable.ReadJSON(path, identityFormat, dir)
	if err == nil && (dir.ID == "" || len(dir.Key) == 0) {
		err = durable.ErrDamaged
	}
	return dir, err
}

func random(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.Read(value) // documented never to fail
	return value
}
