package op

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/scalar"
)

// Field is one argument, declared by a struct field with these tags:
//
//	arg:"source,required"  its name, then any of:
//	                         required  must be given, and not be empty
//	                         secret    the text is scrubbed from results and logs
//	                         path      an absolute path; it is cleaned
//	                         inside    that path is in a container, not on the host
//	                         image     an image reference, subject to pillar rewrites;
//	                                   for a Document, its key "image" is one
//	                         location  may be a path, which the command line makes absolute
//	                         verbatim  stray spaces are kept, and it may be empty text
//	help:"One sentence."   what it means
//	default:"missing"      its default, as one would type it
//	enum:"missing=IfNotPresent|always|never"  the choices and their other spellings
//
// A field may be a string, bool, integer, float64, time.Duration, Mode,
// Document, or Custom type; a struct of such fields; or a pointer to, a slice
// of, or a map from string to any of those. A pointer is nil when the argument
// is absent. Embedded structs are flattened. A single value stands for a list
// of one. A struct that has the method "Validate() error" is checked, and may
// tidy itself, after decoding. The argument "name", if any, comes first.
type Field struct {
	Name     string
	Help     string
	Default  string
	Choices  []string
	Required bool
	Secret   bool
	Path     bool
	Inside   bool
	Image    bool
	Location bool
	Verbatim bool

	goType    reflect.Type
	index     []int
	spellings map[string]string
}

// Mode is a file's permission bits, with setuid, setgid and sticky in their
// Unix places. Its digits are always read as octal.
type Mode uint32

// Document is free-form data: a map, or YAML or JSON text that holds one.
type Document map[string]any

// Custom is an argument type that decodes itself, by a pointer receiver.
type Custom interface {
	// DecodeArg reads nil, bool, int64, float64, string, []any or
	// map[string]any. DecodeValue helps with the parts.
	DecodeArg(value any) error
	// ArgType names the type for help, as in "text or list of text".
	ArgType() string
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	modeType     = reflect.TypeFor[Mode]()
	documentType = reflect.TypeFor[Document]()
	customType   = reflect.TypeFor[Custom]()
)

// Type names the field's type for help.
func (f Field) Type() string {
	switch {
	case len(f.Choices) == 0:
		return typeName(f.goType)
	case f.goType.Kind() == reflect.Slice:
		return "list of " + strings.Join(f.Choices, ", ")
	}
	return "one of " + strings.Join(f.Choices, ", ")
}

// Members returns the keys of an argument that is a struct or holds structs.
func (f Field) Members() []Field {
	t := f.goType
	for !isCustom(t) && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map) {
		t = t.Elem()
	}
	if isCustom(t) || t.Kind() != reflect.Struct {
		return nil
	}
	return fieldsOf(t)
}

// IsDocument reports whether the argument is free-form.
func (f Field) IsDocument() bool { return f.goType == documentType }

func isCustom(t reflect.Type) bool { return reflect.PointerTo(t).Implements(customType) }

func typeName(t reflect.Type) string {
	switch {
	case isCustom(t):
		return reflect.New(t).Interface().(Custom).ArgType()
	case t == durationType:
		return "duration"
	case t == modeType:
		return "octal mode"
	case t == documentType:
		return "map, or YAML or JSON text"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return typeName(t.Elem())
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "boolean"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "integer"
	case reflect.Float64:
		return "number"
	case reflect.Slice:
		return "list of " + typeName(t.Elem())
	case reflect.Map:
		return "map of " + typeName(t.Elem())
	case reflect.Struct:
		return "map"
	default:
		panic(fmt.Sprintf("%v cannot be the type of an argument", t))
	}
}

func fieldsOf(t reflect.Type) []Field {
	var fields []Field
	for _, member := range reflect.VisibleFields(t) {
		if tag, ok := member.Tag.Lookup("arg"); ok {
			fields = append(fields, newField(member, tag))
		}
	}
	if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == "name" }); i > 0 {
		name := fields[i]
		fields = slices.Insert(slices.Delete(fields, i, i+1), 0, name)
	}
	return fields
}

func newField(member reflect.StructField, tag string) Field {
	words := strings.Split(tag, ",")
	field := Field{
		Name:    words[0],
		Help:    member.Tag.Get("help"),
		Default: member.Tag.Get("default"),
		goType:  member.Type,
		index:   member.Index,
	}
	options := map[string]*bool{
		"required": &field.Required, "secret": &field.Secret, "path": &field.Path,
		"inside": &field.Inside, "image": &field.Image, "location": &field.Location, "verbatim": &field.Verbatim,
	}
	for _, word := range words[1:] {
		option, ok := options[word]
		if !ok {
			panic(fmt.Sprintf("argument %q has the unknown option %q", field.Name, word))
		}
		*option = true
	}
	if enum := member.Tag.Get("enum"); enum != "" {
		field.spellings = map[string]string{}
		for choice := range strings.SplitSeq(enum, "|") {
			spellings := strings.Split(choice, "=")
			field.Choices = append(field.Choices, spellings[0])
			for _, spelling := range spellings {
				field.spellings[strings.ToLower(spelling)] = spellings[0]
			}
		}
	}
	return field
}

func timeoutField(fallback time.Duration) Field {
	return Field{
		Name:    "timeout",
		Help:    "How long the whole call may take, in seconds or as in `5m`.",
		Default: scalar.FormatDuration(fallback),
		goType:  durationType,
	}
}

func findField(fields []Field, name string) (Field, bool) {
	i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name })
	if i < 0 {
		return Field{}, false
	}
	return fields[i], true
}
