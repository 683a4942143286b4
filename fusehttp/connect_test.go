package fusehttp_test

import (
	"testing"

	"github.com/fusebox/fusebox"
)

func TestAConnectGetIsRejectedInItsOwnProtocol(t *testing.T) {
	handler := wrap(limited(t, fusebox.Limit{Rate: hourly(1)}), nil, hello)
	const target = "/shop.Orders/Look?connect=v1&encoding=json&message=%7B%7D"
	record(handler, "192.0.2.1:1", target).Want(t, 200, "hello")
	record(handler, "192.0.2.1:1", target).Want(t, 429, `"code":"resource_exhausted"`, "Content-Type: application/json")
	record(handler, "192.0.2.1:1", "/?reconnect=v1").Want(t, 429, "", "Content-Type: application/problem+json")
}
