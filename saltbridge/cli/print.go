package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"gopkg.in/yaml.v3"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

func (p Program) print(request wire.Request, result wire.Result, flags callFlags) error {
	if flags.json {
		encoder := json.NewEncoder(p.Stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	for _, warning := range result.Warnings {
		fmt.Fprintln(p.Stderr, "warning:", asText(warning))
	}
	if request.Async && result.Code == "" {
		_, err := fmt.Fprintln(p.Stdout, result.Data["job"])
		return err
	}
	var out bytes.Buffer
	if flags.full || !tables[request.Fun].write(&out, result) {
		if err := writeResult(&out, request, result, flags); err != nil {
			return err
		}
	}
	_, err := io.WriteString(p.Stdout, asText(out.String()))
	if result.Code != "" {
		fmt.Fprintf(p.Stderr, "saltbridge: %s: %s\n", result.Code, asText(result.Comment))
	}
	return err
}

func writeResult(out io.Writer, request wire.Request, result wire.Result, flags callFlags) error {
	if result.Code == op.BadArgument {
		return nil
	}
	if result.Code == "" {
		fmt.Fprintln(out, result.Comment)
	}
	changes, shortened := any(result.Changes), false
	if !flags.full {
		changes, shortened = summaryOf(result.Changes)
	}
	if len(result.Changes) > 0 {
		if err := writeSection(out, "changes", changes); err != nil {
			return err
		}
	}
	if len(result.Data) > 0 {
		if err := writeSection(out, "data", result.Data); err != nil {
			return err
		}
	}
	if shortened {
		fmt.Fprintln(out, wayToSeeAll(request, flags))
	}
	return nil
}

func writeSection(out io.Writer, title string, content any) error {
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(map[string]any{title: content}); err != nil {
		return err
	}
	return encoder.Close()
}

func wayToSeeAll(request wire.Request, flags callFlags) string {
	if request.Test || request.Fun == "wait" {
		return "To see every change, add --full."
	}
	// The same call again would find nothing to change.
	return fmt.Sprintf("To see every change, run `%s`.", flags.command("wait", request.ID, "--full"))
}
