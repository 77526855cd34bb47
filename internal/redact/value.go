package redact

import "reflect"

// Value removes secrets from the exported strings that pointer leads to, in
// place. Strings of a named type are constants, and stay. A string field that
// JSON leaves out may be a secret of any shape, and is emptied.
func (s *Set) Value(pointer any) { s.value(reflect.ValueOf(pointer)) }

func (s *Set) value(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if clean := s.String(v.String()); clean != v.String() && v.Type().PkgPath() == "" {
			v.SetString(clean)
		}
	case reflect.Pointer:
		s.value(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			s.value(v.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			v.SetMapIndex(key, s.copy(v.MapIndex(key)))
		}
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(s.copy(v.Elem()))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			switch {
			case !field.IsExported():
			case field.Tag.Get("json") == "-" && value.Kind() == reflect.String:
				value.SetZero()
			default:
				s.value(value)
			}
		}
	}
}

// copy is for values that cannot be changed where they are.
func (s *Set) copy(v reflect.Value) reflect.Value {
	changed := reflect.New(v.Type()).Elem()
	changed.Set(v)
	s.value(changed)
	return changed
}
