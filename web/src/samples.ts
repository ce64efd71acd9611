export interface Sample {
  name: string;
  label: string;
  question: string;
}

export const SAMPLES: [Sample, ...Sample[]] = [
  { name: "coffee.png", label: "Coffee", question: "What is on the table?" },
  { name: "astronaut.png", label: "Astronaut", question: "What is this person wearing?" },
  { name: "text.png", label: "Handwriting", question: "Describe this picture briefly." },
];

export function sampleUrl({ name }: Sample): string {
  return `samples/${name}`;
}

export async function fetchSample(sample: Sample): Promise<File> {
  const response = await fetch(sampleUrl(sample));
  if (!response.ok) throw new Error(`${sample.name} could not be fetched (HTTP ${response.status})`);
  return new File([await response.blob()], sample.name);
}
