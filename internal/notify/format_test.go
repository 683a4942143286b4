package notify

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/fusebox/fusebox"
)

// A service reads a body as a chat service does. It returns the text that people see,
// or an error if it would reject the body, mention someone or act on markup.
type service func(body io.Reader) (shown string, err error)

func strictly(body io.Reader, into any) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func slack(body io.Reader) (string, error) {
	var m struct {
		Text   string
		Mrkdwn *bool
	}
	err := json.NewDecoder(body).Decode(&m)
	if m.Mrkdwn == nil || *m.Mrkdwn || strings.ContainsAny(m.Text, "<>") {
		err = errors.New("markup is live")
	}
	return strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&").Replace(m.Text), err
}

func discord(body io.Reader) (string, error) {
	var m struct {
		Content  string
		Mentions struct{ Parse []string } `json:"allowed_mentions"`
		Flags    int
	}
	err := strictly(body, &m)
	escape := regexp.MustCompile(`\\([[:punct:]])`)
	switch length := len(utf16.Encode([]rune(m.Content))); {
	case length == 0 || length > 2000:
		err = fmt.Errorf("the content has %d characters", length)
	case m.Mentions.Parse == nil || len(m.Mentions.Parse) > 0:
		err = errors.New("mentions are live")
	case strings.ContainsAny(escape.ReplaceAllString(m.Content, ""), "*_~`|<["):
		err = errors.New("markup is live")
	}
	return escape.ReplaceAllString(m.Content, "$1"), err
}

func googleChat(body io.Reader) (string, error) {
	var m struct{ Text string }
	err := strictly(body, &m)
	block := regexp.MustCompile("^```([^`]+)```$").FindStringSubmatch(m.Text)
	if block == nil || regexp.MustCompile(`<\w`).MatchString(m.Text) {
		return "", errors.New("markup is live")
	}
	return block[1], err
}

func teams(body io.Reader) (string, error) {
	var m struct {
		Type        string
		Attachments [1]struct {
			ContentType string
			Content     struct {
				Type, Version string
				Body          [1]struct {
					Type    string
					Inlines [1]struct{ Type, Text string }
				}
			}
		}
	}
	err := strictly(body, &m)
	card := m.Attachments[0].Content
	run := card.Body[0].Inlines[0]
	types := fmt.Sprint([]string{m.Type, m.Attachments[0].ContentType, card.Type, card.Body[0].Type, run.Type})
	if types != "[message application/vnd.microsoft.card.adaptive AdaptiveCard RichTextBlock TextRun]" {
		err = errors.New("the flow fails on " + types)
	}
	if card.Version == "" || strings.Contains(run.Text, "{{") {
		err = errors.New("the card has no version, or has a function")
	}
	return run.Text, err
}

func TestEachChatTakesItsFormatAndShowsTextAsText(t *testing.T) {
	const hostile = `@everyone <!channel> <users/all> <@1> *b* _i_ ~s~ ||x|| [a](http://b) \* &lt; {{DATE(2027)}} 数`
	services := map[Format]service{Slack: slack, Discord: discord, GoogleChat: googleChat, Teams: teams}
	for format, read := range services {
		t.Run(string(format), func(t *testing.T) {
			shown := make(chan string, 10)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				text, err := read(r.Body)
				if err != nil || r.Header.Get("Content-Type") != "application/json" {
					t.Errorf("%q: %v", text, err)
					w.WriteHeader(http.StatusBadRequest)
				}
				shown <- strings.ReplaceAll(text, zeroWidthSpace, "")
			}))
			defer server.Close()
			w := must(New(server.URL, format, slog.New(slog.DiscardHandler))).webhook
			w.push(message{Text: hostile, Severity: fusebox.SeverityInfo})
			w.push(message{Text: "pay is\nopen", Status: firing, Severity: fusebox.SeverityCritical})
			for _, filler := range []string{"*", "```", "😀", "\xff*"} {
				w.push(message{Text: strings.Repeat(filler, 3000), Severity: fusebox.SeverityInfo})
			}
			close(w.queue)
			w.deliver(t.Context(), func(error) {})
			if len(shown) != 6 {
				t.Fatalf("%d messages arrived", len(shown))
			}
			for _, want := range []string{"Fusebox: " + hostile, "Fusebox (critical): pay is open"} {
				if got := <-shown; got != want {
					t.Errorf("it shows %q, want %q", got, want)
				}
			}
		})
	}
}

func TestTheFormatFollowsTheHostUnlessItIsGiven(t *testing.T) {
	for host, want := range map[string]Format{
		"hooks.slack.com": Slack, "Discord.com.": Discord, "canary.discord.com:443": Discord,
		"prod-1.uksouth.logic.azure.com:443": Teams, "x.environment.api.powerplatform.com": Teams,
		"chat.googleapis.com": GoogleChat, "notdiscord.com": JSON, "discord.com.example": JSON,
	} {
		url := "https://" + host + "/discord.com" // nothing is sent to it
		if got := must(newWebhook(url, "")).format; got != want {
			t.Errorf("%s takes %s, want %s", host, got, want)
		}
		if got := must(newWebhook(url, must(ParseFormat(" Google_Chat")))).format; got != GoogleChat {
			t.Errorf("%s takes %s, though it was given another", host, got)
		}
	}
	if _, err := ParseFormat("slak"); err == nil || !strings.Contains(err.Error(), `"slack"`) {
		t.Errorf("got %v", err)
	}
}
