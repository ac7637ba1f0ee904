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
		var tally borrowed
		var model bytes.Buffer
		for range 300 {
			offset, size := random.IntN(1<<20), random.IntN(1<<random.IntN(20))
			switch k, op := o.first(), random.IntN(100); {
			case op < 35:
				o.write(bulk()[offset:][:size], op<<12)
				model.Write(bulk()[offset:][:size])
			case op < 40:
				fd, err := duplicate(f)
				check(t, err)
				o.pushBack(newFileChunk(fd, int64(offset), int64(size+1), &tally))
				model.Write(bulk()[offset:][:size+1])
			case op == 40:
				o.clear()
				model.Reset()
			case k == nil:
			case op < 50: // part of a loan is sent, and the rest is taken back
				var lent chunk
				before := o.lend(&lent, bulk()[offset:][:size+1])
				model.Write(bulk()[offset:][:size+1])
				sent := random.IntN(model.Len() + 1)
				o.skip(int64(sent))
				model.Next(sent)
				rest := o.takeBack(&lent, before)
				if !bytes.HasSuffix(model.Bytes(), rest) || len(rest) != min(size+1, model.Len()) {
					t.Fatalf("seed %d: %d bytes of a loan of %d came back", seed, len(rest), size+1)
				}
				model.Truncate(model.Len() - len(rest))
			case k.file() == nil && op < 60:
				var parts [mostParts][]byte
				count, total := o.gather(&parts, size+1)
				if total == 0 || total > size+1 || !bytes.Equal(bytes.Join(parts[:count], nil), model.Next(total)) {
					t.Fatalf("seed %d: the %d bytes gathered are wrong", seed, total)
				}
				o.skip(int64(total))
			default:
				front := k.bytes()
				if f := k.file(); f != nil {
					front = bulk()[f.offset:][:f.left]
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
		mustEqual(t, tally, borrowed{})
	}
}
