package keychain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/program"
)

const maxPluginOutput = 1 << 20

// runPlugin runs a credential helper or provider, and returns its output even
// with an error. The error holds nothing that the program wrote.
func runPlugin(ctx context.Context, plugin program.Command, timeout time.Duration) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A helper may leave an agent behind, as gpg does.
	plugin.MaxOutput, plugin.KeepsChildren = maxPluginOutput, true
	output, _, err := plugin.Output(limited)
	switch {
	case err == nil:
	case errors.Is(err, program.ErrTooMuchOutput):
		err = fmt.Errorf("it wrote more than %d bytes", maxPluginOutput)
	case ctx.Err() != nil:
		err = errors.New("it had not answered when the call ended")
	case limited.Err() != nil:
		err = fmt.Errorf("it did not answer within %v", timeout)
	}
	return output, err
}
