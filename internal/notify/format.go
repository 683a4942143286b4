package notify

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// A Format is the kind of body that a webhook takes. The empty one is chosen by the webhook's host.
type Format string

// The formats.
const (
	JSON       Format = "json"
	Slack      Format = "slack"
	Discord    Format = "discord"
	Teams      Format = "teams"
	GoogleChat Format = "google-chat"
)

const (
	zeroWidthSpace = "\u200b"
	longestText    = 1500 // bytes, before escaping
	// Discord takes 2,000 characters, and escaping can double a text. No character is shorter than a byte.
	longestForDiscord = 2000/2 - len("…")
)

// ParseFormat reads a format's name in any case. No name gives the empty Format.
func ParseFormat(name string) (Format, error) {
	names := []string{string(JSON), string(Slack), string(Discord), string(Teams), string(GoogleChat)}
	clean := strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(strings.TrimSpace(name)))
	if clean != "" && !slices.Contains(names, clean) {
		suggestion := problem.Suggest(clean, slices.Values(names))
		return "", fmt.Errorf("%q is not json, slack, discord, teams or google-chat%s", name, suggestion)
	}
	return Format(clean), nil
}

// formatOf returns the format of the service that a host belongs to.
func formatOf(host string) Format {
	host = "." + strings.TrimSuffix(strings.ToLower(host), ".")
	within := func(domains ...string) bool {
		return slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix(host, "."+domain) })
	}
	switch {
	case within("hooks.slack.com", "hooks.slack-gov.com"):
		return Slack
	case within("discord.com", "discordapp.com"):
		return Discord
	case within("logic.azure.com", "api.powerplatform.com", "webhook.office.com"):
		return Teams
	case within("chat.googleapis.com"):
		return GoogleChat
	}
	return JSON
}

type object = map[string]any

// body returns what to post for m. Whatever its text holds, the chat shows it as it is, and mentions nobody.
func (f Format) body(m message) any {
	switch f {
	case Slack:
		text := escapeForSlack(m.chatText(longestText))
		return object{"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false}
	case Discord:
		const noLinkPreviews = 1 << 2
		text := escapeForDiscord(m.chatText(longestForDiscord))
		return object{"content": text, "allowed_mentions": object{"parse": []string{}}, "flags": noLinkPreviews}
	case Teams:
		return teamsMessage(m.chatText(longestText))
	case GoogleChat:
		// It has no way to escape markup, but leaves it alone in a code block.
		text := strings.NewReplacer("`", "'", "<", "<"+zeroWidthSpace).Replace(m.chatText(longestText))
		return object{"text": "```" + text + "```"}
	default:
		m.Text = "Fusebox: " + escapeForSlack(oneLine(m.Text, longestText))
		return m
	}
}

// chatText has the severity too, for which a chat has no field.
func (m message) chatText(longest int) string {
	prefix := "Fusebox: "
	if m.Status != resolved && m.Severity != fusebox.SeverityInfo {
		prefix = fmt.Sprintf("Fusebox (%s): ", m.Severity)
	}
	return oneLine(prefix+m.Text, longest)
}

// oneLine clips text, and blanks the characters that would break it or turn it round.
func oneLine(text string, longest int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, problem.Clip(strings.ToValidUTF8(text, "?"), longest))
}

// escapeForSlack keeps text from mentioning anyone or hiding a link, in the markup of Slack, Mattermost and their like.
func escapeForSlack(text string) string {
	return strings.NewReplacer(
		"&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@"+zeroWidthSpace, "](", "]"+zeroWidthSpace+"(",
	).Replace(text)
}

func escapeForDiscord(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strings.ContainsRune("\\*_~`|<[", r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}

// teamsMessage is an Adaptive Card. A TextRun, unlike a TextBlock, has no Markdown, though it does expand {{DATE(…)}}.
func teamsMessage(text string) object {
	run := object{"type": "TextRun", "text": strings.ReplaceAll(text, "{", "{"+zeroWidthSpace)}
	card := object{
		"type": "AdaptiveCard", "version": "1.2",
		"body": []object{{"type": "RichTextBlock", "inlines": []object{run}}},
	}
	attachment := object{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
	return object{"type": "message", "attachments": []object{attachment}}
}
