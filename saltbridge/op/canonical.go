package op

import (
	"cmp"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// Canonical returns decoded arguments by the names that users know, without
// those that are at their default. Hashes of it are stored, so it must stay the
// same when a Go name changes or an argument is added.
//
// A struct inside a Custom type names its fields with json tags. A field tagged
// json:"-" is left out, as logins are.
func Canonical(args any) map[string]any {
	return canonicalStruct(reflect.Indirect(reflect.ValueOf(args)))
}

// Fingerprint is the same for requests that mean the same, whatever their
// timeouts. It covers secrets that shape the work, so it is only stored under a
// key; see the job package.
func (r *Request) Fingerprint() (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode([]any{r.Function, Canonical(r.args)}); err != nil {
		return "", Errorf(BadArgument, "cannot fingerprint the arguments: %w", err)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func canonical(value reflect.Value) any {
	if text, ok := value.Interface().(encoding.TextMarshaler); ok {
		return text
	}
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		if value.IsNil() {
			return nil
		}
		return canonical(value.Elem())
	case reflect.Struct:
		return canonicalStruct(value)
	case reflect.Slice:
		items := make([]any, value.Len())
		for i := range items {
			items[i] = canonical(value.Index(i))
		}
		return items
	case reflect.Map:
		entries := map[string]any{}
		for key, item := range value.Seq2() {
			entries[key.String()] = canonical(item)
		}
		return entries
	}
	return value.Interface()
}

func canonicalStruct(value reflect.Value) map[string]any {
	members := map[string]any{}
	for _, member := range namedFields(value.Type()) {
		if held := value.FieldByIndex(member.Index); !member.isDefault(held) {
			members[member.name] = canonical(held)
		}
	}
	return members
}

// namedField is a field that counts, with what its tags say.
type namedField struct {
	reflect.StructField
	name string
	// fallback is an argument's default, or else the zero value.
	fallback reflect.Value
}

// fieldsByType spares every call the reading of the same tags.
var fieldsByType sync.Map

func namedFields(t reflect.Type) (fields []namedField) {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]namedField)
	}
	for _, member := range reflect.VisibleFields(t) {
		if name := canonicalName(member); name != "" {
			fields = append(fields, namedField{StructField: member, name: name, fallback: defaultOf(member)})
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// canonicalName is empty for a field that does not count by itself.
func canonicalName(member reflect.StructField) string {
	flattened := member.Anonymous && member.Type.Kind() == reflect.Struct
	if member.Tag.Get("json") == "-" || !member.IsExported() || flattened {
		return ""
	}
	return cmp.Or(taggedName(member), member.Name)
}

func taggedName(member reflect.StructField) string {
	for _, key := range []string{"arg", "json"} {
		if name, _, _ := strings.Cut(member.Tag.Get(key), ","); name != "" {
			return name
		}
	}
	return ""
}

func defaultOf(member reflect.StructField) reflect.Value {
	fallback := reflect.New(member.Type).Elem()
	if tag, ok := member.Tag.Lookup("arg"); ok && member.Tag.Get("default") != "" {
		// The same default was read when the arguments were decoded.
		_ = new(decoder).field("", newField(member, tag), nil, fallback)
	}
	return fallback
}

func (f *namedField) isDefault(held reflect.Value) bool {
	if held.Kind() == reflect.Map && held.Len() == 0 {
		return f.fallback.Len() == 0
	}
	return reflect.DeepEqual(held.Interface(), f.fallback.Interface())
}

// UnnamedFields lists the fields that Canonical knows only by Go's name, or
// cannot read. A test of the catalogue sees that there are none.
func (o *Operation) UnnamedFields() []string { return unnamedFields(o.argsType) }

func unnamedFields(t reflect.Type) (unnamed []string) {
	if t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return unnamedFields(t.Elem())
	case reflect.Struct:
		for _, member := range reflect.VisibleFields(t) {
			hidden := isCustom(t) && !member.IsExported() && !member.Anonymous && member.Tag.Get("json") != "-"
			switch {
			case canonicalName(member) != "" && taggedName(member) != "":
				unnamed = append(unnamed, unnamedFields(member.Type)...)
			case canonicalName(member) != "" || hidden:
				unnamed = append(unnamed, fmt.Sprintf("%v.%s", t, member.Name))
			}
		}
	}
	return unnamed
}
