package forge

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// maxBodyBytes bounds a request's body that must be parsed. GitHub takes 64 Ki characters in a comment.
const maxBodyBytes = 1 << 20

// ReadAll reads a body that must be parsed, and fails if it is longer than limit.
func ReadAll(body io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err == nil && int64(len(data)) > limit {
		err = fmt.Errorf("its body has more than %d bytes", limit)
	}
	return data, err
}

// parseBody decodes a request's JSON, and gives the request the result encoded again. So the server
// sees what was judged, even if it would have read duplicate or unknown keys differently.
func parseBody[T any](r *http.Request, contentType string, adjust func(*T)) (parsed T, err error) {
	if r.Header.Get("Content-Encoding") != "" {
		return parsed, errors.New("its body is compressed, and must be checked")
	}
	data, err := ReadAll(r.Body, maxBodyBytes)
	if err != nil {
		return parsed, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&parsed) != nil {
		return parsed, errors.New("its body is not the JSON that this endpoint takes")
	}
	if adjust != nil {
		adjust(&parsed)
	}
	encoded, err := encode(parsed)
	if err != nil {
		return parsed, err
	}
	r.Body, r.ContentLength, r.TransferEncoding, r.Trailer = io.NopCloser(encoded), int64(encoded.Len()), nil, nil
	r.Header.Set("Content-Type", contentType)
	r.Header.Del("Content-Length")
	r.Header.Del("Connection") // it could have Content-Type removed, and the body read as a form
	return parsed, nil
}

func encode[T any](value T) (*bytes.Buffer, error) {
	encoded := new(bytes.Buffer)
	encoder := json.NewEncoder(encoded)
	encoder.SetEscapeHTML(false)
	return encoded, encoder.Encode(value)
}
