package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"saltbridge/saltbridge/op"
)

// valueReader builds containers itself, since the library allocates whatever
// size a header declares and recurses without limit.
type valueReader struct {
	source  *bytes.Reader
	decoder *msgpack.Decoder
	values  int
}

func newValueReader(payload []byte) *valueReader {
	source := bytes.NewReader(payload)
	return &valueReader{source: source, decoder: msgpack.NewDecoder(source)}
}

// decodeValue returns nil, bool, int64, float64, string, []any or map[string]any.
func decodeValue(payload []byte) (any, error) {
	r := newValueReader(payload)
	value, err := r.read(1)
	if err == nil && r.source.Len() > 0 {
		err = errors.New("there are bytes after its end")
	}
	var coded *op.Error
	if err != nil && !errors.As(err, &coded) {
		err = op.Errorf(op.BadRequest, "cannot read the request as msgpack: %w", err)
	}
	return value, err
}

// peekID finds the id of a request that may be cut short or malformed, so
// that its refusal can be addressed.
func peekID(payload []byte) string {
	r := newValueReader(payload)
	size, _ := r.decoder.DecodeMapLen() // not a map: no entries
	for range size {
		key, keyErr := r.read(2)
		value, err := r.read(2)
		if keyErr != nil || err != nil {
			break
		}
		if id, ok := value.(string); ok && key == "id" && len(id) <= maxIDSize {
			return id
		}
	}
	return ""
}

func (r *valueReader) read(depth int) (any, error) {
	code, err := r.decoder.PeekCode()
	if err != nil {
		return nil, err
	}
	isMap := msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
	isList := msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
	switch {
	case (isMap || isList) && depth > MaxDepth:
		return nil, op.Errorf(op.LimitExceeded, "the request is nested deeper than the limit of %d", MaxDepth)
	case isMap:
		return r.readMap(depth)
	case isList:
		return r.readList(depth)
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		return r.readText()
	case msgpcode.IsExt(code):
		return nil, errors.New("extension types are not supported")
	}
	value, err := r.decoder.DecodeInterfaceLoose()
	if unsigned, ok := value.(uint64); ok {
		if unsigned > math.MaxInt64 {
			return nil, errors.New("an integer is too large; quote it")
		}
		return int64(unsigned), err
	}
	return value, err
}

func (r *valueReader) readText() (any, error) {
	size, err := r.decoder.DecodeBytesLen()
	if err == nil {
		err = r.fits(size)
	}
	if err != nil {
		return nil, err
	}
	text := make([]byte, size)
	if err := r.decoder.ReadFull(text); err != nil && size > 0 {
		return nil, err
	}
	if !utf8.Valid(text) {
		return nil, errors.New("text must be UTF-8")
	}
	return string(text), nil
}

func (r *valueReader) readList(depth int) (any, error) {
	size, err := r.count(r.decoder.DecodeArrayLen())
	if err != nil {
		return nil, err
	}
	list := make([]any, size)
	for i := range list {
		if list[i], err = r.read(depth + 1); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (r *valueReader) readMap(depth int) (any, error) {
	size, err := r.count(r.decoder.DecodeMapLen())
	if err != nil {
		return nil, err
	}
	entries := map[string]any{}
	for range size {
		key, err := r.read(depth + 1)
		if err != nil {
			return nil, err
		}
		name, ok := key.(string)
		if !ok {
			// The key is not shown: it may be what followed a comma in a password.
			return nil, op.Errorf(op.BadArgument, "a map key is not text; quote it, and any value that holds a comma")
		}
		if entries[name], err = r.read(depth + 1); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (r *valueReader) count(size int, err error) (int, error) {
	if err == nil {
		err = r.fits(size)
	}
	if r.values += size; err == nil && r.values > MaxValues {
		err = op.Errorf(op.LimitExceeded, "the request holds more values than the limit of %d", MaxValues)
	}
	return size, err
}

func (r *valueReader) fits(size int) error {
	if size < 0 || size > r.source.Len() {
		return fmt.Errorf("a header declares %d items or bytes, and only %d bytes follow", size, r.source.Len())
	}
	return nil
}
