package cli

import (
	"strings"
	"testing"

	"github.com/google/shlex"
	"gopkg.in/yaml.v3"

	"saltbridge/saltbridge/op"
)

func TestEveryArgumentIsDocumentedAndReachesTheDaemon(t *testing.T) {
	// Salt keeps these for itself, or Python does.
	taken := strings.Fields("test bg fun state names order parallel retry require watch listen use prereq onfail onchanges " +
		"unless onlyif creates check_cmd failhard runas umask saltenv fire_event no_log aggregate sfun provider " +
		"kwargs declared from in is as if or and not for with class import global lambda pass return async await")
	var check func(function string, fields []op.Field, top bool)
	check = func(function string, fields []op.Field, top bool) {
		for _, field := range fields {
			if !strings.HasSuffix(field.Help, ".") {
				t.Errorf("%s: the help of %s is no sentence: %q", function, field.Name, field.Help)
			}
			for _, word := range taken {
				if top && field.Name == word {
					t.Errorf("%s: %s cannot be an argument", function, word)
				}
			}
			check(function, field.Members(), false)
		}
	}
	for _, operation := range newMachine("test").catalogue {
		check(operation.Function, operation.Fields, true)
	}
}

func TestEveryExampleIsAValidCall(t *testing.T) {
	for _, operation := range newMachine("test").catalogue {
		words, err := shlex.Split(operation.Example)
		var args map[string]any
		if err == nil {
			args, err = parseWords(operation, words, &callFlags{})
		}
		if err == nil {
			_, err = operation.Decode(args)
		}
		if err != nil {
			t.Errorf("%s %s: %v", operation.Function, operation.Example, err)
		}
	}
}

func TestEveryStateExampleShowsItsState(t *testing.T) {
	for _, operation := range newMachine("test").catalogue {
		var sls map[string]any
		if err := yaml.Unmarshal([]byte(operation.StateExample), &sls); err != nil {
			t.Errorf("%s: %v", operation.State, err)
		}
		if operation.State != "" && !strings.Contains(operation.StateExample, "saltbridge."+operation.State) {
			t.Errorf("%s has the example %q", operation.State, operation.StateExample)
		}
	}
}

// A stored fingerprint must not depend on the name of a Go field.
func TestEveryArgumentCountsUnderAStableName(t *testing.T) {
	for _, operation := range newMachine("test").catalogue {
		for _, field := range operation.UnnamedFields() {
			t.Errorf("%s: %s needs an arg or json tag", operation.Function, field)
		}
	}
}
