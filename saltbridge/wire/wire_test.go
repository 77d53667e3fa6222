package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/op"
)

func mustEncode(t testing.TB, message any) []byte {
	t.Helper()
	payload, err := encode(message)
	if err != nil {
		t.Fatal(err)
	}
	return payload
}

func nested(depth int) (value any) {
	for range depth {
		value = []any{value}
	}
	return value
}

func TestARequestSurvivesTheWire(t *testing.T) {
	want := Request{V: 1, ID: "a", Fun: "f", Test: true, State: "s", Run: "r", Triggered: true, Args: map[string]any{
		"numbers": []any{int64(-1), int64(200), int64(1) << 40, 1.5}, "empty": "", "none": nil,
		"deepest": nested(MaxDepth - 2),
	}}
	if got, err := DecodeRequest(mustEncode(t, want)); err != nil || !reflect.DeepEqual(want, got) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusalsKeepTheID(t *testing.T) {
	// A map of id, v and then "z", whose value each case supplies.
	withValue := func(value string) []byte { return []byte("\x83\xa2id\xa1a\xa1v\x01\xa1z" + value) }
	for name, test := range map[string]struct {
		payload []byte
		code    op.Code
		text    string
	}{
		"too deep":    {mustEncode(t, Request{V: 1, ID: "a", Args: map[string]any{"x": nested(MaxDepth - 1)}}), op.LimitExceeded, "64"},
		"too many":    {mustEncode(t, Request{V: 1, ID: "a", Args: map[string]any{"x": make([]any, MaxValues)}}), op.LimitExceeded, "values"},
		"newer":       {mustEncode(t, Request{V: 2, ID: "a"}), op.UnsupportedVersion, "upgrade the daemon"},
		"older":       {mustEncode(t, Request{V: 0, ID: "a"}), op.UnsupportedVersion, "upgrade the caller"},
		"no version":  {mustEncode(t, map[string]any{"id": "a"}), op.UnsupportedVersion, "no version"},
		"args a list": {mustEncode(t, map[string]any{"v": 1, "id": "a", "args": []any{}}), op.BadRequest, `"args" must be a map`},
		"test as 1":   {mustEncode(t, map[string]any{"v": 1, "id": "a", "test": 1}), op.BadRequest, `"test" must be a boolean`},
		"huge list":   {withValue("\xdd\xff\xff\xff\xff"), op.BadRequest, "declares"},
		"huge map":    {withValue("\xdf\xff\xff\xff\xff"), op.BadRequest, "declares"},
		"huge text":   {withValue("\xdb\xff\xff\xff\xff"), op.BadRequest, "declares"},
		"extension":   {withValue("\xc9\xff\xff\xff\xff\x01"), op.BadRequest, "extension"},
		"number key":  {withValue("\x81\x01\x01"), op.BadArgument, "quote it"},
		"not UTF-8":   {withValue("\xc4\x01\xff"), op.BadRequest, "UTF-8"},
		"cut short":   {withValue(""), op.BadRequest, "EOF"},
		"trailing":    {withValue("\x01\x01"), op.BadRequest, "after its end"},
	} {
		request, err := DecodeRequest(test.payload)
		if err == nil || request.ID != "a" || op.CodeOf(err) != test.code || !strings.Contains(err.Error(), test.text) {
			t.Errorf("%s: got id %q and %v", name, request.ID, err)
		}
	}
}

// allocated measures a parser, whose fault would be to believe a header.
func allocated(parse func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	parse()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func FuzzDecodeRequest(f *testing.F) {
	f.Add(mustEncode(f, Request{V: 1, ID: "a", Fun: "f", Args: map[string]any{"x": []any{1.5, "y"}}}))
	f.Add([]byte("\x81\xa1a\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var request Request
		var err error
		if size := allocated(func() { request, err = DecodeRequest(payload) }); size > 64<<20 {
			t.Fatalf("allocated %d bytes", size)
		}
		if err == nil {
			if again, err := DecodeRequest(mustEncode(t, request)); err != nil || again.ID != request.ID || again.Fun != request.Fun {
				t.Fatalf("%+v came back as %+v, %v", request, again, err)
			}
		}
	})
}

// script is a peer that says its piece and hangs up.
type script struct {
	net.Conn
	io.Reader
	heard bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)     { return s.Reader.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.heard.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetDeadline(time.Time) error      { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

var (
	greeting = "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL" + strings.Repeat("\x00", 48)
	ready    = frame(flagCommand, "\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER")
)

func header(flags byte, size uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte{flags | flagLong}, size))
}

func frame(flags byte, body string) string { return header(flags, uint64(len(body))) + body }
func message(body string) string           { return frame(flagMore, "") + frame(0, body) }

func accept(t *testing.T, stream string) (*Conn, *script) {
	t.Helper()
	peer := &script{Reader: strings.NewReader(greeting + ready + stream)}
	conn, err := Accept(peer)
	if err != nil {
		t.Fatal(err)
	}
	return conn, peer
}

func TestAHeartbeatIsAnsweredAndIsNotData(t *testing.T) {
	conn, peer := accept(t, frame(flagCommand, "\x04PING\x00\x01abc")+message("hello"))
	if payload, err := conn.Receive(); err != nil || string(payload) != "hello" {
		t.Errorf("got %q, %v", payload, err)
	}
	if !strings.HasSuffix(peer.heard.String(), "\x04PONGabc") {
		t.Errorf("the peer heard %q", peer.heard.String())
	}
}

func TestAnOversizedMessageIsSkipped(t *testing.T) {
	head := "\x82\xa2id\xa1a"
	conn, _ := accept(t, message(strings.Repeat("x", MaxRequestBytes))+message(head+strings.Repeat("x", MaxRequestBytes))+message("next"))
	if payload, err := conn.Receive(); err != nil || len(payload) != MaxRequestBytes {
		t.Fatalf("a message at the limit: %v", err)
	}
	_, err := conn.Receive()
	if oversized, ok := errors.AsType[*OversizedError](err); !ok || oversized.ID != "a" || !oversized.Skipped {
		t.Fatalf("got %#v", err)
	}
	if payload, err := conn.Receive(); err != nil || string(payload) != "next" {
		t.Errorf("got %q, %v", payload, err)
	}
}

func TestFramesPerMessageAreCapped(t *testing.T) {
	conn, _ := accept(t, strings.Repeat(frame(flagMore, ""), 1000))
	if _, err := conn.Receive(); err == nil || !strings.Contains(err.Error(), "more than 8 frames") {
		t.Errorf("got %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(ready + message("a") + frame(flagCommand, "\x04PING\x00\x00"))
	f.Add(ready + header(0, 1<<40))
	f.Add(ready + header(flagCommand, 1<<40))
	f.Add(header(flagCommand, 1<<40))
	f.Add(header(0, 1<<40))
	f.Add(frame(flagCommand, "\x05READY\x0bSocket-Type"))
	f.Fuzz(func(t *testing.T, stream string) {
		size := allocated(func() {
			conn, err := Accept(&script{Reader: strings.NewReader(greeting + stream)})
			for err == nil || errors.Is(err, ErrEnvelope) {
				_, err = conn.Receive()
			}
		})
		if size > 2*MaxRequestBytes+64*uint64(len(stream)) {
			t.Fatalf("allocated %d bytes", size)
		}
	})
}
