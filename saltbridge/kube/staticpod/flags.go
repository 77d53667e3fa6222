package staticpod

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// FlagEdit sets and removes flags of one container, and leaves the others.
type FlagEdit struct {
	// Container may be empty if the pod has one, or one with the pod's name.
	Container string
	// Set has the values of each flag, whose name is without dashes.
	Set    map[string][]string
	Remove []string
}

var flagName = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)

// FlagName takes the dashes off a flag's name, and reports whether it is one.
func FlagName(word string) (string, bool) {
	name := strings.TrimPrefix(strings.TrimPrefix(word, "-"), "-")
	return name, flagName.MatchString(name)
}

// flagUse is one flag in a list of words. It takes words[from:to].
type flagUse struct {
	name, value string
	from, to    int
}

// findFlags knows --name=value, --name value and --name, also with one dash.
func findFlags(words []string) (uses []flagUse) {
	for i := 0; i < len(words) && words[i] != "--"; i++ {
		word, value, joined := strings.Cut(words[i], "=")
		name, isName := FlagName(word)
		if !isName || !strings.HasPrefix(word, "-") {
			continue
		}
		use := flagUse{name: name, value: value, from: i}
		if !joined && i+1 < len(words) && !looksLikeFlag.MatchString(words[i+1]) {
			i++
			use.value = words[i]
		} else if !joined {
			use.value = "true"
		}
		use.to = i + 1
		uses = append(uses, use)
	}
	return uses
}

var looksLikeFlag = regexp.MustCompile(`^-[-A-Za-z]`)

func flagsOf(container corev1.Container) map[string][]string {
	flags := map[string][]string{}
	for _, use := range findFlags(slices.Concat(container.Command, container.Args)) {
		flags[use.name] = append(flags[use.name], use.value)
	}
	return flags
}

// applyTo returns m itself if its flags are as they should be.
func (e FlagEdit) applyTo(m *Manifest) (*Manifest, error) {
	if len(e.Set) == 0 && len(e.Remove) == 0 {
		return m, nil
	}
	index, err := e.find(m)
	if err != nil {
		return nil, err
	}
	container := m.pod.Spec.Containers[index]
	if runsScript(slices.Concat(container.Command, container.Args)) {
		return nil, errors.New("its command is a shell script, whose flags cannot be told apart; give the whole manifest")
	}
	wanted := map[string][]string{}
	maps.Copy(wanted, e.Set)
	for _, name := range e.Remove {
		wanted[name] = nil
	}
	line := commandLine{words: slices.Concat(container.Command, container.Args), commandLength: len(container.Command)}
	present, edited := flagsOf(container), false
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if !slices.Equal(present[name], wanted[name]) {
			line.set(name, wanted[name])
			edited = true
		}
	}
	if !edited {
		return m, nil
	}
	document := runtime.DeepCopyJSON(m.document)
	// Decoding has shown that the document has this shape.
	entry := document["spec"].(map[string]any)["containers"].([]any)[index].(map[string]any)
	for key, words := range map[string][]string{"command": line.words[:line.commandLength], "args": line.words[line.commandLength:]} {
		if entry[key] = words; len(words) == 0 {
			delete(entry, key)
		}
	}
	return FromDocument(document)
}

func (e FlagEdit) find(m *Manifest) (int, error) {
	var names []string
	for _, container := range m.pod.Spec.Containers {
		names = append(names, container.Name)
	}
	index := slices.Index(names, e.Container)
	if e.Container == "" && len(names) == 1 {
		index = 0
	} else if e.Container == "" {
		index = slices.Index(names, m.pod.Name)
	}
	if index < 0 {
		return 0, fmt.Errorf("set container to the one whose flags are meant: %s", strings.Join(names, ", "))
	}
	return index, nil
}

var scriptOption = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)

func runsScript(words []string) bool {
	shell := slices.IndexFunc(words, func(word string) bool {
		return slices.Contains([]string{"sh", "bash", "ash", "dash"}, path.Base(word))
	})
	return shell >= 0 && slices.ContainsFunc(words[shell:], scriptOption.MatchString)
}

// commandLine is a container's command, followed by its args.
type commandLine struct {
	words         []string
	commandLength int
}

// set puts the values where the flag first was, or else after the last flag.
func (l *commandLine) set(name string, values []string) {
	var words []string
	for _, value := range values {
		words = append(words, "--"+name+"="+value)
	}
	all := findFlags(l.words)
	uses := slices.DeleteFunc(slices.Clone(all), func(use flagUse) bool { return use.name != name })
	switch {
	case len(uses) > 0:
		for _, use := range slices.Backward(uses[1:]) {
			l.replace(use.from, use.to, nil)
		}
		l.replace(uses[0].from, uses[0].to, words)
	case len(all) > 0:
		l.replace(all[len(all)-1].to, all[len(all)-1].to, words)
	case slices.Contains(l.words, "--"):
		l.replace(slices.Index(l.words, "--"), slices.Index(l.words, "--"), words)
	default:
		l.replace(len(l.words), len(l.words), words)
	}
}

func (l *commandLine) replace(from, to int, words []string) {
	if appends := from == to && from == l.commandLength && from > 0; from < l.commandLength || appends {
		l.commandLength += len(words) - (min(to, l.commandLength) - from)
	}
	l.words = slices.Replace(l.words, from, to, words...)
}
