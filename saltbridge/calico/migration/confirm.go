package migration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"saltbridge/saltbridge/calico/datastore"
)

// blocksKey holds IPAM's allocation blocks, under the same names in both APIs.
const blocksKey = "/calico/ipam/v2/assignment"

var errUnconfirmed = errors.New("calico-upgrade start reported success")

// confirmStart looks for the first and the last thing that a start writes.
// Any error but errUnconfirmed says only that etcd could not be read.
func (m *Migration) confirmStart(ctx context.Context) error {
	switch s := m.seen; {
	case s.V3Ready():
		return fmt.Errorf("%w, but the v3 datastore became ready meanwhile", errUnconfirmed)
	case s.v3Revision < s.recordRevision:
		// One that is older is left from an earlier attempt.
		return fmt.Errorf("%w, but did not write %s", errUnconfirmed, datastore.ClusterInfoKey)
	case s.V2Ready.IsTrue():
		return fmt.Errorf("%w, but %s is true", errUnconfirmed, datastore.ReadyKeyV2)
	}
	missing, err := m.blocksNotCopied(ctx)
	if len(missing) > 0 {
		return fmt.Errorf("%w, but left out %d of the IPAM blocks, whose addresses could be given out twice; the first is %s", errUnconfirmed, len(missing), missing[0])
	}
	return err
}

// blocksNotCopied is needed even after a true success: the upgrader passes
// over a block that it cannot parse without a word.
func (m *Migration) blocksNotCopied(ctx context.Context) ([]string, error) {
	root, err := m.v2.Get(ctx, blocksKey)
	if err != nil || root.Key == "" {
		return nil, err
	}
	source := newBackup(root)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	copied, err := m.v3.Get(ctx, blocksKey+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithMinModRev(m.seen.recordRevision))
	if err != nil {
		return nil, m.config.ErrorV3(err)
	}
	for _, pair := range copied.Kvs {
		delete(source.Keys, string(pair.Key))
	}
	return slices.Sorted(maps.Keys(source.Keys)), nil
}
