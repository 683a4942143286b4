// A service that knows nothing of Fusebox. For each request it calls the next service, and returns what that said.
// Usage: node service.js PORT NEXT_URL
const { HttpInstrumentation } = require('@opentelemetry/instrumentation-http');
const { NodeTracerProvider } = require('@opentelemetry/sdk-trace-node');

new NodeTracerProvider().register();
new HttpInstrumentation().enable();

const http = require('http'); // after the instrumentation, which patches it

const [port, next] = process.argv.slice(2);
http.createServer((request, response) => {
  http.get(next, (answer) => answer.pipe(response.writeHead(answer.statusCode)))
    .on('error', () => response.writeHead(502).end());
}).listen(port, '127.0.0.1');
