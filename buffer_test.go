package ev

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestAnOutboxIsAQueueOfBytes(t *testing.T) {
	f := bulkFile(t)
	defer noteResources(t)()
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var o outbox
		var model bytes.Buffer
		for range 300 {
			offset, size := random.IntN(1<<20), random.IntN(1<<random.IntN(20))
			switch k, op := o.first(), random.IntN(100); {
			case op < 35:
				o.write(bulk()[offset:][:size])
				model.Write(bulk()[offset:][:size])
			case op < 40:
				fd, err := duplicate(f)
				check(t, err)
				o.pushBack(&chunk{file: &fileSpan{fd: fd, offset: int64(offset), left: int64(size + 1)}})
				model.Write(bulk()[offset:][:size+1])
			case op == 40:
				o.clear()
				model.Reset()
			case k == nil:
			case k.file != nil && op%2 == 0:
				_, err := o.load()
				check(t, err)
			default:
				front := k.bytes()
				if k.file != nil {
					front = bulk()[k.file.offset:][:k.file.left]
				}
				if n := min(size+1, len(front)); n == 0 || !bytes.Equal(front[:n], model.Next(n)) || cap(k.buf) > largestChunk {
					t.Fatalf("seed %d: the first chunk, of %d bytes in %d, is wrong", seed, len(front), cap(k.buf))
				} else {
					o.skip(int64(n))
				}
			}
			if o.size != int64(model.Len()) || (o.last == nil) != (o.size == 0) {
				t.Fatalf("seed %d: the size is %d, want %d", seed, o.size, model.Len())
			}
		}
		o.clear()
	}
}
