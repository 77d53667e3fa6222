// Package wire is the protocol between the daemon and its callers: msgpack
// maps over ZeroMQ's framing on a Unix socket. See docs/reference/wire-protocol.md.
package wire

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"saltbridge/saltbridge/op"
)

// Version is the "v" of every message.
const Version = 1

// Limits on a request.
const (
	MaxRequestBytes = 8 << 20
	MaxDepth        = 64
	// MaxValues bounds what a request may cost once decoded: one byte of
	// msgpack can take sixteen of memory.
	MaxValues = 1 << 20
	maxIDSize = 256
)

// Request is a call, or with Ack the acknowledgement of a result.
type Request struct {
	V     int            `msgpack:"v"`
	ID    string         `msgpack:"id"`
	Fun   string         `msgpack:"fun,omitempty"`
	Args  map[string]any `msgpack:"args,omitempty"`
	Test  bool           `msgpack:"test,omitempty"`
	Async bool           `msgpack:"async,omitempty"`
	Ack   bool           `msgpack:"ack,omitempty"`
	// State, Run and Triggered describe the Salt state that calls, if one does.
	State     string `msgpack:"state,omitempty"`
	Run       string `msgpack:"run,omitempty"`
	Triggered bool   `msgpack:"triggered,omitempty"`
	// AfterChange says that a state which this one has as onchanges or listen has changed in this run.
	AfterChange bool `msgpack:"after_change,omitempty"`
	// JID is the id of the Salt job that calls, if one does.
	JID string `msgpack:"jid,omitempty"`
}

// Result ends a call.
type Result struct {
	V        int            `msgpack:"v" json:"-"`
	ID       string         `msgpack:"id" json:"-"`
	Result   *bool          `msgpack:"result" json:"result"`
	Changes  map[string]any `msgpack:"changes" json:"changes"`
	Comment  string         `msgpack:"comment" json:"comment"`
	Data     map[string]any `msgpack:"data" json:"data"`
	Code     op.Code        `msgpack:"code,omitempty" json:"code,omitempty"`
	Warnings []string       `msgpack:"warnings,omitempty" json:"warnings,omitempty"`
}

// Progress comes any number of times before the Result.
type Progress struct {
	V        int          `msgpack:"v"`
	ID       string       `msgpack:"id"`
	Progress *op.Progress `msgpack:"progress"`
}

func encode(message any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := msgpack.NewEncoder(&buffer)
	encoder.SetCustomStructTag("json")
	encoder.SetSortMapKeys(true)
	encoder.UseCompactInts(true)
	err := encoder.Encode(message)
	return buffer.Bytes(), err
}

// DecodeRequest reads a request that nobody vouches for. With an error, the
// request still has its ID if that could be read. Keys that it does not know
// are ignored, so that a newer caller may add some.
func DecodeRequest(payload []byte) (Request, error) {
	request := Request{ID: peekID(payload)}
	value, err := decodeValue(payload)
	if err != nil {
		return request, err
	}
	entries, ok := value.(map[string]any)
	if !ok {
		return request, op.Errorf(op.BadRequest, "a request must be a map")
	}
	switch version, ok := entries["v"].(int64); {
	case !ok:
		return request, op.Errorf(op.UnsupportedVersion, "the request has no version; send \"v\": %d", Version)
	case version > Version:
		return request, op.Errorf(op.UnsupportedVersion, "the caller speaks protocol version %d and the daemon %d: upgrade the daemon", version, Version)
	case version < Version:
		return request, op.Errorf(op.UnsupportedVersion, "the caller speaks protocol version %d and the daemon %d: upgrade the caller", version, Version)
	}
	request.V = Version
	err = errors.Join(
		entry(entries, "id", "text", &request.ID),
		entry(entries, "fun", "text", &request.Fun),
		entry(entries, "args", "a map", &request.Args),
		entry(entries, "test", "a boolean", &request.Test),
		entry(entries, "async", "a boolean", &request.Async),
		entry(entries, "ack", "a boolean", &request.Ack),
		entry(entries, "state", "text", &request.State),
		entry(entries, "run", "text", &request.Run),
		entry(entries, "triggered", "a boolean", &request.Triggered),
		entry(entries, "after_change", "a boolean", &request.AfterChange),
		entry(entries, "jid", "text", &request.JID),
	)
	if err == nil && (request.ID == "" || len(request.ID) > maxIDSize) {
		err = fmt.Errorf("a request needs an \"id\" of 1 to %d bytes", maxIDSize)
	}
	if err != nil {
		return request, &op.Error{Code: op.BadRequest, Err: err}
	}
	return request, nil
}

func entry[T any](entries map[string]any, key, kind string, target *T) error {
	if entries[key] == nil {
		return nil
	}
	value, ok := entries[key].(T)
	if !ok {
		return fmt.Errorf("the request's %q must be %s", key, kind)
	}
	*target = value
	return nil
}
