package decide

import (
	"encoding/hex"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// An envoyCodec is gRPC's own codec, but it takes a request whose strings are not UTF-8. Envoy copies a header's
// bytes into a descriptor as they are, and fails open on an error, so one such byte would lift every limit.
type envoyCodec struct{ encoding.CodecV2 }

func (c envoyCodec) Unmarshal(data mem.BufferSlice, v any) error {
	err := c.CodecV2.Unmarshal(data, v)
	req, isRequest := v.(*rlsv3.RateLimitRequest)
	if err == nil || !isRequest {
		return err
	}
	// The library's check cannot be turned off, so the strings go through it in hex.
	if proto.Unmarshal(hexStrings(data.Materialize(), req.ProtoReflect().Descriptor()), req) != nil {
		return err
	}
	req.Domain = unhex(req.GetDomain())
	for _, descriptor := range req.GetDescriptors() {
		for _, entry := range descriptor.GetEntries() {
			entry.Key = unhex(entry.GetKey())
			entry.Value = unhex(entry.GetValue())
		}
	}
	return nil
}

// hexStrings rewrites an encoded message with each of its strings in hex. What is malformed stays so.
func hexStrings(wire []byte, message protoreflect.MessageDescriptor) (out []byte) {
	for len(wire) > 0 {
		number, wireType, size := protowire.ConsumeField(wire)
		if size < 0 {
			return append(out, wire...)
		}
		encoded := wire[:size]
		wire = wire[size:]
		field := message.Fields().ByNumber(number)
		if field == nil || wireType != protowire.BytesType {
			out = append(out, encoded...)
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(encoded)
		value, _ := protowire.ConsumeBytes(encoded[tagSize:])
		if field.Kind() == protoreflect.StringKind {
			value = hex.AppendEncode(nil, value)
		} else if field.Kind() == protoreflect.MessageKind {
			value = hexStrings(value, field.Message())
		}
		out = protowire.AppendBytes(append(out, encoded[:tagSize]...), value)
	}
	return out
}

func unhex(text string) string {
	raw, _ := hex.DecodeString(text) // hexStrings wrote it
	return string(raw)
}
