# make MODEL=mobilenet.tflite && ./classify < pixels.raw

classify: classify.c build/libclassifier.a
	$(CC) -O2 -Wall -Ibuild $^ -pthread -lm -o $@

build/libclassifier.a: $(MODEL)
	neurun compile "$<" --output build --name classifier --static $(OPTIONS)
