package httpwatch

import (
	"strings"
	"testing"
)

func sse(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }

func TestEachFormOfLLMUsageIsReadExactly(t *testing.T) {
	const (
		responses = `{"input_tokens":300,"input_tokens_details":{"cached_tokens":100},"output_tokens":200,"total_tokens":500}`
		opening   = `{"type":"message_start","message":{"usage":{"input_tokens":100,"cache_creation_input_tokens":50,` +
			`"cache_read_input_tokens":150,"cache_creation":{"ephemeral_5m_input_tokens":50},"output_tokens":1}}}`
		gemini = `{"usageMetadata":{"promptTokenCount":300,"totalTokenCount":`
	)
	for name, body := range map[string]string{
		"chat":             `{"usage":{"prompt_tokens":300,"completion_tokens":200,"total_tokens":500}}`,
		"chat stream":      sse(`{"choices":[{}],"usage":null}`, `{"choices":[],"usage":{"total_tokens":500}}`, "[DONE]"),
		"responses":        `{"usage":` + responses + `}`,
		"responses stream": sse(`{"response":{"usage":null}}`, `{"type":"response.completed","response":{"usage":`+responses+`}}`),
		"anthropic": `{"content":[{"input":{"usage":{"total_tokens":1}}}],"usage":{"input_tokens":100,` +
			`"cache_creation_input_tokens":50,"cache_read_input_tokens":150,"output_tokens":200}}`,
		"anthropic stream":         sse(opening, `{"usage":{"output_tokens":20}}`, `{"usage":{"output_tokens":200}}`),
		"anthropic, inputs again":  sse(opening, `{"usage":{"input_tokens":110,"cache_read_input_tokens":null,"output_tokens":190}}`),
		"anthropic, inputs zeroed": sse(opening, `{"usage":{"input_tokens":0,"cache_read_input_tokens":-150,"output_tokens":200}}`),
		"gemini":                   gemini + `500}}`,
		"gemini events":            sse(gemini+`310}}`, gemini+`500}}`),
		"gemini array":             "[" + gemini + "310}},\r\n" + gemini + "500}}]",
		"ollama":                   `{"done":true,"prompt_eval_count":300,"eval_count":200}`,
		"ollama stream":            `{"done":false}` + "\n" + `{"done":true,"prompt_eval_count":300,"eval_count":200}` + "\n",
	} {
		for _, data := range [][]byte{[]byte(body), zip([]byte(body))} {
			if got := scan("llm", strings.HasPrefix(body, "data:"), data, 3); got != 500 {
				t.Errorf("%s: got %d, want 500", name, got)
			}
		}
	}
}

func TestASumTakesTheLastFigureOfEachTerm(t *testing.T) {
	for body, want := range map[string]int64{
		sse(`{"a":3,"b":{"c":4}}`):                      7,
		sse(`{"a":3,"b":{"c":1}}`, `{"b":{"c":4}}`):     7,
		sse(`{"a":3}`):                                  3,
		sse(`{"a":3,"b":{"c":-9}}`):                     3,
		sse(`{"a":1e30,"b":{"c":9223372036854775807}}`): maxCost,
		sse(`{"c":4}`):                                  -1,
	} {
		if got := scan("json.a + json.b.c", true, []byte(body), 5); got != want {
			t.Errorf("%q: got %d, want %d", body, got, want)
		}
	}
}
