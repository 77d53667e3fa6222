package conformance

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

const logName = "e2e.log"

// Gather reads the report of a run that has ended, and adds its output to the
// results in dir where the runner died before it could.
func Gather(dir, stdout, stderr string) (Report, error) {
	// The container made the entries, so no link may lead out of dir.
	results, err := os.OpenRoot(dir)
	if err != nil {
		return Report{}, fmt.Errorf("cannot read the results: %w", err)
	}
	defer results.Close()
	if err := errors.Join(addLog(results, logName, stdout), addLog(results, "stderr.log", stderr)); err != nil {
		return Report{}, fmt.Errorf("cannot save the suite's log: %w", err)
	}
	log, err := os.Open(stdout)
	if err != nil {
		return Report{}, fmt.Errorf("cannot read the suite's log: %w", err)
	}
	defer log.Close()
	report, err := readLog(log)
	// The log decorates the names, and lists none when the suite crashed.
	if names := junitFailures(results.FS()); len(names) > 0 {
		report.FailedSpecs = names
	}
	return report, err
}

// addLog copies a log unless the results have a file of that name.
func addLog(results *os.Root, name, path string) error {
	if info, err := results.Lstat(name); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return nil
	}
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := results.RemoveAll(name); err != nil {
		return err
	}
	to, err := results.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// junitFailures takes what it can: a report may be missing, or cut short.
func junitFailures(results fs.FS) []string {
	var names []string
	paths, _ := fs.Glob(results, "junit*.xml")
	for _, path := range paths {
		if info, err := fs.Lstat(results, path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if file, err := results.Open(path); err == nil {
			names = readJUnit(file, names)
			file.Close()
		}
	}
	return names
}

func readJUnit(report io.Reader, names []string) []string {
	var testCase string
	for decoder := xml.NewDecoder(report); ; {
		token, err := decoder.Token()
		if err != nil {
			return names
		}
		element, _ := token.(xml.StartElement)
		switch element.Name.Local {
		case "testcase":
			for _, attribute := range element.Attr {
				if attribute.Name.Local == "name" {
					testCase = attribute.Value
				}
			}
		case "failure", "error":
			names = addName(names, testCase)
		}
	}
}
