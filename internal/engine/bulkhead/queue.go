package bulkhead

import (
	"container/heap"
	"time"
)

// classes is the number of priorities. Class 0 is the lowest.
const classes = 4

func classOf(priority int) int { return min(max(priority+1, 0), classes-1) }

// spareKeys bounds the idle key states that are kept for reuse.
const spareKeys = 64

// A waiter is a call in the queue. Its last three fields are set before done is closed.
type waiter struct {
	standing

	line      *line
	since     int64
	waitLimit time.Duration
	place     *line // nil once the wait is over
	done      chan struct{}
	inBatch   bool // of the batcher

	at   int64
	slot Slot
	err  error
}

// askAgainIn doubles the wait each time, since very many calls may be held.
func (w *waiter) askAgainIn(now int64) time.Duration {
	return max(askAgainAfter, time.Duration(now-w.since))
}

// A keyState exists only while its key has calls running or waiting, so there are never more of them than calls.
type keyState struct {
	name             string
	running, waiting int
	slow             bool // see [holdTimes]
	slowAgain        bool // so was the call before
	lines            [classes]line
}

// A queue holds waiting calls. It serves the highest class first and, within a class,
// the key with the fewest calls running, which is max-min fair.
type queue struct {
	len      int
	slowKeys int
	turns    uint64
	arrivals uint64
	orders   [classes][2]order
	shared   keyState // of calls without a key
	keys     map[string]*keyState
	spare    []*keyState
}

func (q *queue) init() {
	q.shared.init()
	for class := range q.orders {
		q.orders[class][toShed].kind = toShed
	}
}

func (k *keyState) init() {
	for class := range k.lines {
		k.lines[class].key, k.lines[class].class = k, class
	}
}

// key returns the named state. The caller must add a call to it, or pass it to forget.
func (q *queue) key(name string) *keyState {
	if name == "" {
		return &q.shared
	}
	k := q.keys[name]
	if k != nil {
		return k
	}
	if last := len(q.spare) - 1; last >= 0 {
		k, q.spare = q.spare[last], q.spare[:last]
	} else {
		k = new(keyState)
		k.init()
	}
	if q.keys == nil {
		q.keys = map[string]*keyState{}
	}
	k.name, q.keys[name] = name, k
	return k
}

// forget drops the state of a key that has no calls left.
func (q *queue) forget(k *keyState) {
	if k.name == "" || k.running+k.waiting > 0 {
		return
	}
	delete(q.keys, k.name)
	q.setSlow(k, false)
	k.name = ""
	for class := range k.lines {
		k.lines[class].reset()
	}
	if len(q.spare) < spareKeys {
		q.spare = append(q.spare, k)
	}
}

func (q *queue) setSlow(k *keyState, slow bool) {
	switch {
	case slow && !k.slow:
		q.slowKeys++
	case !slow && k.slow:
		q.slowKeys--
	}
	k.slow, k.slowAgain = slow, slow && k.slow
}

// drained notes that the key's calls do not have to wait.
func (k *keyState) drained() {
	for class := range k.lines {
		k.lines[class].lost = 0
	}
}

// count changes how many calls a key has running and waiting.
func (q *queue) count(k *keyState, running, waiting int) {
	k.running, k.waiting = k.running+running, k.waiting+waiting
	for class := 0; k.waiting > 0 && class < classes; class++ {
		if l := &k.lines[class]; l.Len() > 0 {
			heap.Fix(&q.orders[class][toServe], l.index[toServe])
			heap.Fix(&q.orders[class][toShed], l.index[toShed])
		}
	}
	q.forget(k)
}

func (q *queue) push(w *waiter) {
	l := w.line
	q.arrivals++
	w.arrival = q.arrivals
	w.place = l
	l.insert(w)
	if l.Len() == 1 {
		q.turns++
		l.turn = q.turns
		heap.Push(&q.orders[l.class][toServe], l)
		heap.Push(&q.orders[l.class][toShed], l)
	}
	q.len++
	q.count(l.key, 0, 1)
}

// finish ends w's wait with a slot or an error.
func (q *queue) finish(w *waiter, now int64, slot Slot, err error) {
	l, running := w.line, 0
	l.remove(w)
	if l.Len() == 0 {
		heap.Remove(&q.orders[l.class][toServe], l.index[toServe])
		heap.Remove(&q.orders[l.class][toShed], l.index[toShed])
	}
	if err != nil {
		l.lose()
	} else {
		q.turns++
		l.turn, running, slot.key = q.turns, 1, l.key
		w.request.NoteServed()
		l.served++
		if l.Len() == 0 || l.served >= forgivenAfter {
			l.lost = 0
		}
	}
	q.len--
	q.count(l.key, running, -1)
	w.place, w.at, w.slot, w.err = nil, now, slot, err
	close(w.done)
}

// first returns the line to serve next.
func (q *queue) first() *line {
	for class := classes - 1; class >= 0; class-- {
		if lines := q.orders[class][toServe].lines; len(lines) > 0 {
			return lines[0]
		}
	}
	return nil
}

// last returns the line to shed from next.
func (q *queue) last() *line {
	for class := range classes {
		if lines := q.orders[class][toShed].lines; len(lines) > 0 {
			return lines[0]
		}
	}
	return nil
}

// displaces reports whether a call for l may take the place of another in a full queue.
func (q *queue) displaces(l *line) bool {
	last := q.last()
	return last.class < l.class || last.class == l.class && last.key.held() > l.key.held()+1
}

// load decides whose turn it is. A slow key goes after one with as many calls running.
func (k *keyState) load() int {
	if k.slow {
		return k.running + 1
	}
	return k.running
}

func (k *keyState) held() int { return k.running + k.waiting }

// The two orders of a class's lines.
const (
	toServe = iota // the key with the fewest calls running first
	toShed         // the key with the most calls running and waiting first
)

// An order is a [heap.Interface] of lines.
type order struct {
	kind  int
	lines []*line
}

func (o *order) Len() int { return len(o.lines) }

func (o *order) Less(i, j int) bool {
	a, b := o.lines[i], o.lines[j]
	if o.kind == toShed {
		return a.key.held() > b.key.held()
	}
	return a.key.load() < b.key.load() || a.key.load() == b.key.load() && a.turn < b.turn
}

func (o *order) Swap(i, j int) {
	o.lines[i], o.lines[j] = o.lines[j], o.lines[i]
	o.lines[i].index[o.kind], o.lines[j].index[o.kind] = i, j
}

func (o *order) Push(x any) {
	l, _ := x.(*line)
	l.index[o.kind], o.lines = len(o.lines), append(o.lines, l)
}

func (o *order) Pop() any {
	last := len(o.lines) - 1
	l := o.lines[last]
	o.lines[last], o.lines = nil, o.lines[:last]
	return l
}
