package container

import (
	"errors"
	"fmt"
	"io"
	"os"

	"saltbridge/saltbridge/run"
)

// Output is one stream of a container.
type Output = run.Output

// TailSize is how many bytes from the end of a log are held in memory.
const TailSize = run.TailSize

// ReadOutput reads the end of a saved log.
func ReadOutput(path string) (Output, error) { return run.ReadOutput(path) }

// Capture replaces the file at path with all of stream, in constant memory.
// With an error it still returns what was saved.
func Capture(path string, stream io.Reader) (Output, error) {
	file, err := createLog(path)
	if err != nil {
		return Output{}, err
	}
	_, err = io.Copy(file, stream)
	if err = errors.Join(err, file.Close()); err != nil {
		err = fmt.Errorf("cannot save the log: %w", err)
	}
	output, readErr := ReadOutput(path)
	return output, errors.Join(err, readErr)
}

func createLog(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot save the log: %w", err)
	}
	return file, nil
}
