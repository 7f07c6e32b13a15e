package kernel

import (
	"reflect"

	"github.com/cilium/ebpf"
)

// loadAndAssign is spec.LoadAndAssign, but leaves the global variables of objects nil.
// cilium/ebpf maps those into memory, which only the garbage collector undoes, so
// their BPF maps would outlive Close.
func loadAndAssign(spec *ebpf.CollectionSpec, objects any, options *ebpf.CollectionOptions) error {
	to := reflect.ValueOf(objects).Elem()
	var wanted []reflect.StructField
	for _, field := range reflect.VisibleFields(to.Type()) {
		if field.Tag.Get("ebpf") != "" && field.Type != reflect.TypeFor[*ebpf.Variable]() {
			wanted = append(wanted, field)
		}
	}
	loaded := reflect.New(reflect.StructOf(wanted))
	if err := spec.LoadAndAssign(loaded.Interface(), options); err != nil {
		return err
	}
	for i, field := range wanted {
		to.FieldByIndex(field.Index).Set(loaded.Elem().Field(i))
	}
	return nil
}
