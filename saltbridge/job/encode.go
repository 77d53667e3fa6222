package job

import (
	"bufio"
	"cmp"
	"io"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"saltbridge/saltbridge/durable"
)

// asEncodingJSON writes what encoding/json reads back unchanged, but sorts no
// keys and escapes no HTML. A job stores its changes three times, and for a large
// tree encoding/json takes twice as long over that.
var asEncodingJSON = jsonv2.JoinOptions(
	jsonv1.DefaultOptionsV1(), jsonv2.Deterministic(false), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false))

func encodeJSON(value any) ([]byte, error) { return jsonv2.Marshal(value, asEncodingJSON) }

// writeJSON is durable.WriteJSON with encodeJSON.
func writeJSON(path string, record any) error {
	return durable.Write(path, 0o600, func(file io.Writer) error {
		buffered := bufio.NewWriterSize(file, 64<<10)
		err := jsonv2.MarshalWrite(buffered, record, asEncodingJSON)
		// Flush gives a failed write's error as it was.
		return cmp.Or(buffered.Flush(), err)
	})
}
