package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"google.golang.org/protobuf/encoding/protowire"
)

// beginsRequest recognises the first byte of one as a protocol buffer: the tag of its resources, or of its dictionary.
func beginsRequest(first byte) bool { return first == 0x0a || first == 0x12 }

// isLengthOfRequest recognises the file exporter's form for what is not text: four bytes of length before each request.
func isLengthOfRequest(start []byte) bool {
	return len(start) > 4 && start[0] <= 8 && (beginsRequest(start[4]) || start[4] == '{' || bytes.HasPrefix(start[4:], []byte(zstdMagic)))
}

// readWithLengths cannot go on after a torn request, since nothing else marks where the next begins.
func (r *reader) readWithLengths(file io.Reader) error {
	var torn tally
	defer func() { r.damage = append(torn.damage("request"), r.damage...) }()
	for number := 1; !r.isHopeless(&torn); number++ {
		var length uint32
		var request bytes.Buffer
		err := binary.Read(file, binary.BigEndian, &length)
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil && length <= maxRequestBytes {
			_, err = io.CopyN(&request, file, int64(length))
		}
		if length > maxRequestBytes || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			r.damage = []string{fmt.Sprintf("request %d is cut short or damaged, and was left out with all that follows it", number)}
			break
		} else if err == nil {
			err = r.addPacked(request.Bytes())
		}
		if err := torn.add("request", number, err); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) addPacked(request []byte) error {
	if bytes.HasPrefix(request, []byte(zstdMagic)) {
		plain, err := unzstd(bytes.NewReader(request))
		if err != nil {
			return err
		}
		defer plain.Close()
		if request, err = readAll(plain); err != nil {
			return undecodableError{err}
		}
	}
	if bytes.HasPrefix(request, []byte("{")) {
		return r.addJSON(request)
	}
	return r.addProto(request)
}

// addProto tells profiles from metrics by their dictionary, since a request does not say what it is.
func (r *reader) addProto(request []byte) error {
	const dictionary = 2
	if fields := countFields(request, 0); fields > maxFields {
		return fmt.Errorf("it has more than %d fields", maxFields)
	}
	for rest := request; len(rest) > 0; {
		field, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			return undecodableError{errors.New("it is not a protocol buffer")}
		} else if field == dictionary {
			return r.addProfiles((&pprofile.ProtoUnmarshaler{}).UnmarshalProfiles(request))
		}
		rest = rest[length:]
	}
	return r.addMetrics((&pmetric.ProtoUnmarshaler{}).UnmarshalMetrics(request))
}

// maxFields bounds what a protocol buffer decodes to, in which an empty message takes two bytes.
const maxFields = 2 * maxObjects

// countFields counts those that may be messages, at any depth. It cannot tell a string from a message, so it may count too many.
func countFields(message []byte, depth int) (count int) {
	const deepest = 16
	for len(message) > 0 && count <= maxFields && depth < deepest {
		_, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		} else if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			inner, _ := protowire.ConsumeBytes(message[tag:])
			count += 1 + countFields(inner, depth+1)
		}
		message = message[length:]
	}
	return count
}

// readWhole reads a pprof file, or one request as it is sent. It leaves anything else unread.
func (r *reader) readWhole(file io.Reader) error {
	all, err := readAll(file)
	if err != nil {
		return err
	} else if countFields(all, 0) > maxFields {
		return fmt.Errorf("it has more than %d fields", maxFields)
	}
	if p, err := pprof.ParseData(all); err == nil && len(p.SampleType) > 0 {
		return r.addProfiles(fromPprof(p), nil)
	}
	if beginsRequest(all[0]) {
		if err := r.addProto(all); !errors.As(err, new(undecodableError)) {
			return err
		}
	}
	return nil
}
