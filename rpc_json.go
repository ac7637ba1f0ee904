package ev

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// This file takes apart text that [json.Valid] has accepted. It only finds where values
// end, without a copy, and leaves their meaning to encoding/json.

// cutValue returns the first value or member name in text, and what follows it. The text is
// the inside of an array or object, from any item on. After the last item, value is empty.
func cutValue(text []byte) (value, rest []byte) {
	for isSeparator(text[0]) {
		text = text[1:]
	}
	end := 0
	switch text[0] {
	case '"':
		end = stringEnd(text, 0)
	case '[', '{':
		end = structureEnd(text)
	default:
		for !isSeparator(text[end]) && text[end] != ']' && text[end] != '}' {
			end++
		}
	}
	return text[:end], text[end:]
}

// isSeparator relies on white space being the only control characters in valid JSON.
func isSeparator(b byte) bool { return b <= ' ' || b == ',' || b == ':' }

// stringEnd returns the index after the string that begins at start.
func stringEnd(text []byte, start int) int {
	i := start + 1
	for ; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// structureEnd returns the index after the array or object with which text begins.
func structureEnd(text []byte) int {
	i := 1
	for depth := 1; depth > 0; i++ {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
	}
	return i
}

// countItems returns the number of an array's elements, or of an object's names and values.
func countItems(structure []byte) (n int) {
	for item, rest := cutValue(structure[1:]); len(item) > 0; item, rest = cutValue(rest) {
		n++
	}
	return n
}

func isStructured(value []byte) bool { return value[0] == '{' || value[0] == '[' }

// jsonString returns the text of a value, if that is a string.
func jsonString(value []byte) ([]byte, bool) {
	if len(value) == 0 || value[0] != '"' {
		return nil, false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], true
	}
	var text string
	err := json.Unmarshal(value, &text)
	return []byte(text), err == nil
}

// decodeValue is [json.Unmarshal], except that a Go array, or a pointer to one, needs exactly
// its number of elements. Unmarshal would drop extra ones, and make up zeros for missing ones.
func decodeValue[T any](text []byte) (value T, err error) {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Array && text[0] == '[' && countItems(text) != t.Len() && !decodesItself(t) {
		return value, fmt.Errorf("ev: an array of length %d does not fit %v", countItems(text), t)
	}
	err = json.Unmarshal(text, &value)
	return value, err
}

func decodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}
