"""`unida label`: a page on localhost that learns each answer at once.

A step only ever adds a line to the journal. The answers, the classes and the run are all worked out from that.

    a click
    page.html, page.js   the button calls `send(step, view)`, which posts both to /step
    server.py            checks the token
    controller.py        `Controller._take` picks the method for the step's `kind`
    state.py             that method of `LabellingState` refuses the step, or makes a `Step` of it
    journal.py           writes the `Step` to disk. From here on it counts
    replay.py            adds up all the steps into classes and answers
    draft.py             learns from those answers, as the finished run will
    views.py             turns that into the JSON of the view, and of the overview beside it
    page.js              `draw` shows it, with question.js, lists.js and progress.js

To add a button:

1. Put it in page.html with an id. At the end of page.js, give it an `onclick` that calls `send`. If it only changes the
   view, as in `send(null, { name: "history" })`, that is all. A button beside the question belongs to question.js,
   whose `drawQuestion` shows and hides it. Wrap it in `onSingleClick` if it moves on to another image, and hide it in
   an audit if it would let a person pick among the images.
2. If it takes a step, add a `kind` to `Action` and a case to `Controller._take`, which calls a method of
   `LabellingState`.
3. If no kind of `Step` says what happened, add one to journal.py, what it means to `Replay`, and its words in the
   history to `Views._step`. That changes the journal's `FORMAT_VERSION`, and migration.py is where the steps of an
   earlier one are converted.

A new view is a button in the page's `<nav>`, a name in `View`, a case in `Controller._view`, a method of `Views`, and a
function in lists.js.

label.py starts and ends all this, and saving.py writes the new run. An image is named by its digest in hexadecimal
throughout. The keys are in keys.js.
The chooser of classes and the grid are in pages/, since the review page has them too.
"""
