def process(text):
    return text + "!"
