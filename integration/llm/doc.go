// Package llm runs the manual's LLM recipe with the official OpenAI and Anthropic SDKs, against stand-ins for the APIs.
package llm
